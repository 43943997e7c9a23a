package httptask

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/hibiken/asynq"
	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/throttle"
)

// handle is what a task's note keeps of a call that has been carried out.
type handle struct {
	// Poll, Result and Cancel are a job's addresses. The last two may be left for a poll's reply to give.
	Poll   string `json:"poll,omitempty"`
	Result string `json:"result,omitempty"`
	Cancel string `json:"cancel,omitempty"`
	// The rest is for a call that is no job: its reply, the addresses of its files, and what it has cost.
	Response *Response   `json:"response,omitempty"`
	Links    []string    `json:"links,omitempty"`
	Spend    json.Number `json:"spend,omitempty"`
}

func (h handle) encode() json.RawMessage {
	data, _ := json.Marshal(h) // its body is valid JSON, and the rest cannot fail
	return data
}

// Submit makes the task's own call.
func (a *attempt) Submit(ctx context.Context) (remote.Progress, error) {
	if err := a.checkPlace(ctx); err != nil {
		return remote.Progress{}, err
	}
	r, err := a.send(ctx)
	if err != nil {
		return remote.Progress{}, err
	}
	a.last = r
	if a.job != nil {
		return a.readSubmit(r)
	}
	if link := r.Header.Get("Location"); a.savesWholeReply() && r.StatusCode/100 == 3 && link != "" {
		r.outcome.Accepted = true
		return a.toDownload(ctx, []output{{link: link}})
	}
	if err := a.api.faultOf(r); err != nil || a.save == nil || a.savesWholeReply() {
		return remote.Progress{State: remote.Done}, err
	}
	outputs, _ := a.outputsOf(r) // Collect reports a fault
	return a.toDownload(ctx, outputs)
}

// maxNoted bounds the reply that a note keeps.
const maxNoted = 1 << 20

// toDownload gives a call whose outputs are all links a handle, so that a download which fails does not repeat the call.
func (a *attempt) toDownload(ctx context.Context, outputs []output) (remote.Progress, error) {
	done := remote.Progress{State: remote.Done}
	var h handle
	for _, o := range outputs {
		address, err := a.api.addressIn(a.last.Response, o.link)
		if o.link == "" || err != nil {
			return done, nil //nolint:nilerr // Collect reports it
		}
		h.Links = append(h.Links, address)
	}
	if len(h.Links) == 0 {
		return done, nil
	}
	h.Response, h.Spend = a.api.responseOf(a.last), a.totalSpend(ctx, false)
	if len(h.Response.Body) > maxNoted {
		h.Response.Body = nil
	}
	done.Handle = h.encode()
	return done, nil
}

// readSubmit finds the job in the reply to its submit.
func (a *attempt) readSubmit(r *reply) (remote.Progress, error) {
	if err := a.api.faultOf(r); err != nil {
		// The first submit under the same key is still being carried out.
		isConflict := r.StatusCode == http.StatusConflict && a.api.IdempotencyHeader != ""
		return remote.Progress{}, failure{err.Error(), errors.Is(err, asynq.SkipRetry) && !isConflict}
	}
	progress := a.progressOf(r)
	var h handle
	var err error
	h.Poll, err = a.api.fill(a.job.Poll, r)
	if err != nil && progress.State == remote.InProgress {
		return progress, failure{fmt.Sprintf("job.poll cannot be filled in, since %v: %s", err, a.quote(r)), true}
	}
	// A poll's reply may yet give these.
	h.Result, h.Cancel = a.filled(a.job.Result, r, ""), a.filled(a.job.Cancel, r, "")
	progress.Handle = h.encode()
	return progress, nil
}

// filled returns a call's address by a reply, or else the address that is known already.
func (a *attempt) filled(c Call, r *reply, known string) string {
	if c.IsZero() || r == nil {
		return ""
	}
	if address, err := a.api.fill(c, r); err == nil {
		return address
	}
	return known
}

func (a *attempt) quote(r *reply) string {
	return excerpt(a.api.secretsOf(r.Response).Redact(r.body.Short), false)
}

func (a *attempt) savesWholeReply() bool { return a.save != nil && a.save.From == "" }

func (a *attempt) send(ctx context.Context) (*reply, error) {
	var outcome line.Outcome
	observe := func(o line.Outcome) { outcome, a.spend = o, a.spend+o.Spend }
	// Asking a stream for its usage would read the files into memory.
	leavesBody := len(a.local.Inserts) > 0 && !gjson.GetBytes(a.payload.Body, "stream").Bool()
	options := line.CallOptions{AsAdmitted: true, LeavesBody: leavesBody, HoldsFiles: a.save != nil, Observe: observe}
	ctx, cancel := context.WithTimeout(line.WithCallOptions(ctx, options), a.api.Timeout)
	defer cancel()
	req, err := a.request(ctx)
	if err != nil {
		return nil, err
	}
	resp, err := (&http.Client{Transport: a.transport, CheckRedirect: a.followRedirect}).Do(req)
	if err != nil {
		return nil, a.noReply(err, a.api.Timeout)
	}
	r, err := a.read(ctx, resp, a.job == nil && a.savesWholeReply())
	if err != nil {
		return nil, a.noReply(err, a.api.Timeout)
	}
	r.outcome = outcome
	if r.draft != nil && !outcome.Accepted {
		return r, a.takeBack(r)
	}
	return r, nil
}

// followRedirect leaves alone a submit's redirect that is the address of its poll.
func (a *attempt) followRedirect(next *http.Request, via []*http.Request) error {
	if a.job != nil && slices.Contains(a.job.redirectsToPoll(), next.Response.StatusCode) {
		return http.ErrUseLastResponse
	}
	return a.api.follow(next, via)
}

func (a *attempt) idempotencyKey(ctx context.Context) string {
	// The payload is part of the key, because an ID can be used again.
	text := fmt.Appendf(nil, "%q%s", broker.RefOf(ctx).ID, a.payload.Encode())
	if a.job != nil && a.followed.Round() > 0 {
		text = fmt.Append(text, a.followed.Round()) // or the provider would answer with the job that has failed
	}
	key := sha256.Sum256(text)
	return hex.EncodeToString(key[:16])
}

func (a *attempt) request(ctx context.Context) (*http.Request, error) {
	p, header := a.payload, http.Header{"User-Agent": {userAgent}}
	if p.hasBody() {
		header.Set("Content-Type", "application/json")
	}
	if a.api.IdempotencyHeader != "" {
		header.Set(a.api.IdempotencyHeader, a.idempotencyKey(ctx))
	}
	for name, value := range p.Headers {
		header.Set(name, value)
	}
	// The body is written before its member is chosen, so they must all take the same type.
	if kind := a.api.Endpoints.Of(throttle.MemberOf(ctx)).Headers.Get("Content-Type"); kind != "" && header.Get("Content-Type") != MultipartType {
		header.Set("Content-Type", kind)
	}
	var body io.Reader
	var files upload
	switch {
	case !p.hasBody():
	case header.Get("Content-Type") == MultipartType:
		var kind string
		files, kind = multipartOf(p.Body, a.local.Parts)
		header.Set("Content-Type", kind)
	case isForm(header):
		body = strings.NewReader(encodeForm(p.Body))
	case len(a.local.Inserts) > 0:
		files = withInserts(p.Body, a.local.Inserts)
	default:
		body = bytes.NewReader(p.Body)
	}
	req, err := a.api.newRequest(ctx, p, body)
	if err != nil {
		return nil, err
	}
	req.Header = header
	if files != nil {
		return req, files.attachTo(req)
	}
	if body == nil && a.api.AtMostOnce && (req.Method == http.MethodGet || req.Method == http.MethodHead) {
		req.Body = io.NopCloser(strings.NewReader("")) // or net/http would repeat the call after a cut
	}
	return req, nil
}
