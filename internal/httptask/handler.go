package httptask

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/denial"
	"github.com/sluice/sluice/internal/dispatch"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/makers"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/throttle"
)

// Handler makes the calls of one API. It is a worker.Describer.
type Handler struct {
	api     *API
	limiter *throttle.Limiter
	client  *http.Client
}

// NewHandler returns a handler that keeps connections for this many calls at once, or with 0 for as many as its policy may make.
func NewHandler(api *API, limiter *throttle.Limiter, concurrency int) *Handler {
	transport := api.NewTransport(limiter, cmp.Or(concurrency, dispatch.HandlersFor(line.Of(limiter).Spec())))
	return &Handler{api: api, limiter: limiter, client: &http.Client{Transport: transport, CheckRedirect: api.follow}}
}

// Describe implements worker.Describer.
func (h *Handler) Describe(task *asynq.Task) (throttle.Request, error) {
	p, err := Parse(task.Payload())
	if err != nil {
		return throttle.Request{}, fmt.Errorf("the task's payload: %w", err)
	}
	if p.Member == "" {
		p.Member = makers.Find(line.Of(h.limiter), p.URL, p.Body)
	}
	return h.api.Describe(h.limiter, p), nil
}

// failure is an error whose text is all that there is to say.
type failure struct {
	text  string
	final bool
}

func (f failure) Error() string { return f.text }

func (f failure) Is(target error) bool { return f.final && target == asynq.SkipRetry }

// attemptCalls is what has become of an attempt's call, and of those for its redirects.
type attemptCalls struct {
	last  line.Outcome
	spend int64
}

func (c *attemptCalls) observe(o line.Outcome) { c.last, c.spend = o, c.spend+o.Spend }

// ProcessTask implements asynq.Handler.
func (h *Handler) ProcessTask(ctx context.Context, task *asynq.Task) error {
	p, err := Parse(task.Payload())
	if err != nil {
		return failure{err.Error(), true}
	}
	var calls attemptCalls
	resp, body, err := h.call(line.WithCallOptions(ctx, line.CallOptions{AsAdmitted: true, Observe: calls.observe}), p)
	inBatch := task.Headers()[BatchHeader] != ""
	var spend json.Number
	if inBatch && len(line.Of(h.limiter).Spec().Prices) > 0 {
		spend = addSpend(ctx, calls.spend, err != nil || !calls.last.Accepted)
	}
	if cooldown, ok := errors.AsType[*throttle.CooldownError](err); ok {
		return cooldown
	} else if refused, ok := errors.AsType[*url.Error](err); ok && denial.IsFinal(err) {
		return refused.Err
	}
	result := Result{}
	if err != nil {
		err = h.noReply(err)
		result = Failed(RequestFailed, err.Error())
	} else {
		body, err = h.screen(resp, body, calls.last)
		if inBatch {
			result = h.batchResult(resp, body, err)
		}
	}
	result.Spend = spend
	if storeErr := store(ctx, task, result, body, err == nil); err == nil {
		return storeErr
	}
	return err
}

// batchResult is what a batch keeps of a reply. fault is what is wrong with the reply, if anything.
func (h *Handler) batchResult(resp *http.Response, body []byte, fault error) (result Result) {
	redact := h.api.Endpoints.SecretsFor(resp.Request.Context()).RedactText
	result.Response = &Response{StatusCode: resp.StatusCode, RequestID: redact(requestID(resp.Header)), Member: throttle.MemberOf(resp.Request.Context())}
	result.Response.Headers = map[string]string{}
	for _, name := range h.api.KeepHeaders {
		if values := resp.Header.Values(name); len(values) > 0 {
			result.Response.Headers[name] = redact(strings.Join(values, ", "))
		}
	}
	result.Response.Accepted = fault == nil && !isGoodStatus(resp.StatusCode)
	result.Response.setBody(body, redact(resp.Header.Get("Content-Type")))
	if fault != nil && result.OK() {
		result.Error = &Failure{Code: "error_in_reply", Message: fault.Error()}
		if isEventStream(resp.Header.Get("Content-Type")) {
			result.Error.Code = "stream_error"
		}
	}
	return result
}

func (h *Handler) call(ctx context.Context, p Payload) (*http.Response, []byte, error) {
	ctx, cancel := context.WithTimeout(ctx, h.api.Timeout)
	defer cancel()
	req, err := h.request(ctx, p)
	if err != nil {
		return nil, nil, err
	}
	resp, err := h.client.Do(req)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(resp.Body, h.api.MaxReplyBytes+1))
	if int64(len(body)) > h.api.MaxReplyBytes {
		return nil, nil, failure{fmt.Sprintf("the reply is larger than max_reply_bytes, %d", h.api.MaxReplyBytes), true}
	}
	return resp, body, err
}

func (h *Handler) request(ctx context.Context, p Payload) (*http.Request, error) {
	header := http.Header{"User-Agent": {"sluice"}}
	if p.hasBody() {
		header.Set("Content-Type", "application/json")
	}
	if h.api.IdempotencyHeader != "" {
		// The payload is part of the key, because an ID can be used again.
		key := sha256.Sum256(fmt.Appendf(nil, "%q%s", broker.RefOf(ctx).ID, p.Encode()))
		header.Set(h.api.IdempotencyHeader, hex.EncodeToString(key[:16]))
	}
	for name, value := range p.Headers {
		header.Set(name, value)
	}
	// The body is written before its member is chosen, so they must all take the same type.
	if kind := h.api.Endpoints.Of(throttle.MemberOf(ctx)).Headers.Get("Content-Type"); kind != "" {
		header.Set("Content-Type", kind)
	}
	var body io.Reader
	if p.hasBody() && isForm(header) {
		body = strings.NewReader(encodeForm(p.Body))
	} else if p.hasBody() {
		body = bytes.NewReader(p.Body)
	}
	req, err := h.api.newRequest(ctx, p, body)
	if err == nil {
		req.Header = header
	}
	return req, err
}

// noReply words an error without the URL, whose query may hold a key.
func (h *Handler) noReply(err error) error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	text := h.api.Endpoints.Secrets().RedactText(err.Error())
	if errors.Is(err, context.DeadlineExceeded) {
		text = fmt.Sprintf("no whole reply within the timeout (%v for a call)", h.api.Timeout)
	}
	return failure{text, errors.Is(err, asynq.SkipRetry)}
}

func isEventStream(contentType string) bool {
	return strings.HasPrefix(contentType, "text/event-stream")
}

// screen returns a reply's body without its secrets, and words its failure, if it is one.
func (h *Handler) screen(resp *http.Response, body []byte, reply line.Outcome) ([]byte, error) {
	secrets := h.api.Endpoints.SecretsFor(resp.Request.Context())
	if reply.Accepted {
		return secrets.RedactAnswer(body), nil
	}
	body = secrets.Redact(body)
	if resp.StatusCode/100 == 3 {
		return body, failure{reply.Reason + ": the redirect leaves base_url, or is one too many, and was not followed", true}
	}
	const quoted = 300
	part := body[:min(len(body), quoted)]
	if resp.StatusCode/100 == 2 {
		part = body[max(len(body)-quoted, 0):] // a stream's error is at its end
	}
	text := strings.ToValidUTF8(strings.Join(strings.Fields(string(part)), " "), "")
	return body, failure{strings.TrimSuffix(reply.Reason+": "+text, ": "), reply.Final}
}

func requestID(h http.Header) string {
	return cmp.Or(h.Get("X-Request-Id"), h.Get("Request-Id"), h.Get("Apim-Request-Id"), h.Get("X-Github-Request-Id"))
}

// store keeps the outcome of an attempt. The call may have been paid for, so it
// waits for Redis rather than have it made again.
func store(ctx context.Context, task *asynq.Task, result Result, data []byte, succeeded bool) (err error) {
	if captured, ok := ctx.Value(captureKey{}).(*Result); ok {
		*captured = result
		return nil
	}
	if succeeded && broker.ResultDiscarded(ctx) {
		return nil
	}
	if task.Headers()[BatchHeader] != "" {
		data, err = Line(result)
		if err != nil {
			return err
		}
	}
	if len(data) == 0 && !broker.Retried(ctx) || task.ResultWriter() == nil {
		return nil
	}
	for start := time.Now(); ; {
		_, err = task.ResultWriter().Write(data)
		if err == nil || time.Since(start) > time.Minute {
			return err
		}
		if err := sched.Sleep(ctx, time.Second/4); err != nil {
			return err
		}
	}
}
