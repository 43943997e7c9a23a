package httptask

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/sluice/sluice/internal/bigjson"
	"github.com/sluice/sluice/internal/errorcode"
	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/secret"
	"github.com/sluice/sluice/throttle"
)

// reply is one that has been read to its end. Its body still has any secrets that it quotes.
type reply struct {
	*http.Response
	body    *bigjson.Document
	outcome line.Outcome
	// draft is the body instead, if that has been received as a file.
	draft *filestore.Draft
}

func (r *reply) close() {
	r.body.Close()
	if r.draft != nil {
		r.draft.Discard()
	}
}

func (a *API) secretsOf(resp *http.Response) secret.Set {
	return a.Endpoints.SecretsFor(resp.Request.Context())
}

// readBody reads a body into memory or, if some of its strings may be files, leaves the long ones on the disk.
func (a *API) readBody(body io.Reader, hasFiles bool) (*bigjson.Document, error) {
	if hasFiles {
		document, err := bigjson.Read(body, a.MaxReplyBytes, filestore.MaxFileBytes)
		if errors.Is(err, bigjson.ErrTooLarge) {
			err = a.tooLarge()
		}
		return document, err
	}
	text, err := io.ReadAll(io.LimitReader(body, a.MaxReplyBytes+1))
	if int64(len(text)) > a.MaxReplyBytes {
		return nil, a.tooLarge()
	}
	return bigjson.Of(text), err
}

func (a *API) tooLarge() error {
	return failure{fmt.Sprintf("the reply is larger than max_reply_bytes, %d; save writes a file of any size", a.MaxReplyBytes), true}
}

// textOf returns a reply's body without its secrets. Long strings that would take it past max_reply_bytes stay out.
func (a *API) textOf(r *reply) []byte {
	text, err := r.body.Expand(r.body.Short, a.MaxReplyBytes)
	if err != nil {
		text = r.body.Short
	}
	if r.outcome.Accepted {
		return a.secretsOf(r.Response).RedactAnswer(text)
	}
	return a.secretsOf(r.Response).Redact(text)
}

// faultOf words a reply's failure, or is nil for a success.
func (a *API) faultOf(r *reply) error {
	switch {
	case r.outcome.Accepted:
		return nil
	case r.StatusCode/100 == 3:
		return failure{r.outcome.Reason + ": the redirect" + redirectHost(r) + " leaves base_url, or is one too many, and was not followed", true}
	}
	// A stream's error is at its end.
	body := a.secretsOf(r.Response).Redact(r.body.Short)
	reason, text := r.outcome.Reason, excerpt(body, r.StatusCode/100 == 2)
	// A long message may leave the provider's code out of the excerpt.
	if code := errorcode.Of(r.StatusCode, body); code != errorcode.Of(r.StatusCode, []byte(text)) && !strings.Contains(reason, code) {
		reason += " (" + code + ")"
	}
	return failure{strings.TrimSuffix(reason+": "+text, ": "), r.outcome.Final}
}

// redirectHost leaves out the rest of the address, which may be signed.
func redirectHost(r *reply) string {
	to, err := r.Location()
	if err != nil {
		return ""
	}
	return " to " + to.Host
}

// excerpt returns the start or the end of a text, on one line.
func excerpt(text []byte, fromEnd bool) string {
	const quoted = 300
	part := text[:min(len(text), quoted)]
	if fromEnd {
		part = text[max(len(text)-quoted, 0):]
	}
	return strings.ToValidUTF8(strings.Join(strings.Fields(string(part)), " "), "")
}

// responseOf is what a result keeps of a reply.
func (a *API) responseOf(r *reply) *Response {
	redact := a.secretsOf(r.Response).RedactText
	response := &Response{
		StatusCode: r.StatusCode, RequestID: redact(requestID(r.Header)), Member: throttle.MemberOf(r.Request.Context()),
		Headers: map[string]string{}, Accepted: r.outcome.Accepted && !isGoodStatus(r.StatusCode),
	}
	for _, name := range a.KeepHeaders {
		if values := r.Header.Values(name); len(values) > 0 {
			response.Headers[name] = redact(strings.Join(values, ", "))
		}
	}
	if r.draft == nil {
		response.setBody(a.textOf(r), redact(r.Header.Get("Content-Type")))
	}
	return response
}

func requestID(h http.Header) string {
	for _, name := range []string{"X-Request-Id", "Request-Id", "Apim-Request-Id", "X-Github-Request-Id"} {
		if id := h.Get(name); id != "" {
			return id
		}
	}
	return ""
}

func isEventStream(contentType string) bool {
	return strings.HasPrefix(contentType, "text/event-stream")
}
