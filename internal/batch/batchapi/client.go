package batchapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/credential"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/throttle/upstream"
)

const (
	// maxObjectBytes bounds a reply other than a file, such as a list of 10,000 files.
	maxObjectBytes = 16 << 20
	// maxPages bounds a search through a list.
	maxPages = 1000
	// quietRead is how long a call with no body may be silent, unless the API's timeout is shorter.
	quietRead = 2 * time.Minute
)

// Error is a call that has failed. Its text holds no secret.
type Error struct {
	// Reply is what the dialect makes of it. Status is 0 with no reply.
	upstream.Reply
	Status int
	// MayHaveRun is set unless the provider surely has not carried it out.
	MayHaveRun bool
	// Refusal is set if the provider has said what is wrong with a batch.
	Refusal *Refusal
}

func (e *Error) Error() string { return e.Reason }

type client struct {
	*httptask.Unpaced
	api     *httptask.API
	isAzure bool
}

// call is a request to a path under a target's root.
type call struct {
	method string
	to     Target
	path   string
	query  url.Values
	// body has the pieces of the request's body, if it has one. They are JSON unless contentType is set.
	body        []*io.SectionReader
	contentType string
}

func piece(text string) *io.SectionReader {
	return io.NewSectionReader(strings.NewReader(text), 0, int64(len(text)))
}

// stirring is a reader that puts off a timer whenever bytes pass.
type stirring struct {
	io.Reader
	timer *time.Timer
	quiet time.Duration
}

func (s stirring) Read(p []byte) (int, error) {
	s.timer.Reset(s.quiet)
	return s.Reader.Read(p)
}

func (c *client) request(ctx context.Context, to call, stir stirring) *http.Request {
	query := c.BaseQuery()
	if c.isAzure && query.Get("api-version") != "preview" {
		query.Del("api-version") // its v1 routes refuse a dated one
	}
	maps.Copy(query, to.query)
	req := &http.Request{Method: to.method, URL: &url.URL{Path: to.to.Root + to.path, RawQuery: query.Encode()}, Header: http.Header{}}
	for name, value := range to.to.Headers {
		req.Header.Set(name, value)
	}
	req.Header.Del("Content-Type")
	if to.body == nil {
		return req.WithContext(ctx)
	}
	req.Header.Set("Content-Type", cmp.Or(to.contentType, "application/json"))
	for _, p := range to.body {
		req.ContentLength += p.Size()
	}
	req.GetBody = func() (io.ReadCloser, error) {
		var pieces []io.Reader
		for _, p := range to.body {
			pieces = append(pieces, io.NewSectionReader(p, 0, p.Size()))
		}
		return io.NopCloser(stirring{io.MultiReader(pieces...), stir.timer, stir.quiet}), nil
	}
	return req.WithContext(ctx)
}

// stream makes a call, and passes a good reply's body to read. It may take any time, as long as bytes keep passing.
func (c *client) stream(ctx context.Context, to call, read func(io.Reader) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stir := stirring{quiet: c.api.Timeout}
	if to.body == nil {
		stir.quiet = min(stir.quiet, quietRead)
	}
	stir.timer = time.AfterFunc(stir.quiet, func() { cancel(fmt.Errorf("no reply for %v", stir.quiet)) })
	defer stir.timer.Stop()
	var written atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaderField: func(string, []string) { written.Store(true) }})
	resp, err := c.Do(c.request(ctx, to, stir))
	if err != nil {
		return c.noReply(cmp.Or(context.Cause(ctx), err), written.Load())
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode/100 != 2 {
		return c.badReply(resp)
	}
	body := &watched{Reader: stirring{resp.Body, stir.timer, stir.quiet}}
	err = read(body)
	if body.failure != nil {
		return c.noReply(cmp.Or(context.Cause(ctx), body.failure), true)
	}
	return err
}

// watched tells a body that was cut short from a fault of its reader's.
type watched struct {
	io.Reader
	failure error
}

func (w *watched) Read(p []byte) (int, error) {
	n, err := w.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		w.failure = err
	}
	return n, err
}

func (c *client) noReply(err error, wasSent bool) *Error {
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	reason := strings.ReplaceAll(c.Secrets().RedactText(err.Error()), "\n", ": ")
	failure := &Error{Reply: upstream.Reply{Class: upstream.Transient, Reason: reason}, MayHaveRun: wasSent}
	if lack, ok := errors.AsType[*credential.Failure](err); ok && lack.Rejected || errors.Is(err, httptask.ErrForeignHost) {
		failure.Class = upstream.Blocked
	}
	return failure
}

// statusAbandoned is a proxy's word that it has given up on a call.
const statusAbandoned, statusOverloaded = 499, 529

func (c *client) badReply(resp *http.Response) *Error {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxObjectBytes)) // the status is enough
	body, status := c.Secrets().Redact(body), resp.StatusCode
	failure := &Error{Reply: c.api.Dialect.Read(status, resp.Header, body), Status: status}
	// A proxy may give any 5xx for a call that has gone through.
	failure.MayHaveRun = status/100 != 4 || status == http.StatusRequestTimeout || status == statusAbandoned
	var said fault
	if json.Unmarshal([]byte(gjson.GetBytes(body, "error").Raw), &said) == nil && said.Message != "" {
		failure.Reason += ": " + said.words()
	}
	if failure.Class != upstream.Blocked && status/100 == 4 {
		failure.Refusal = refusalOfCall(status, said, failure.Reason)
	}
	return failure
}

// object makes a call whose reply is a JSON object with some field.
func (c *client) object(ctx context.Context, to call, field string) (reply gjson.Result, err error) {
	err = c.stream(ctx, to, func(body io.Reader) error {
		text, _ := io.ReadAll(io.LimitReader(body, maxObjectBytes)) // stream reports any error
		reply = gjson.ParseBytes(c.Secrets().RedactAnswer(text))
		if !gjson.Valid(reply.Raw) || reply.Get(field).Type == gjson.Null {
			return &Error{Reply: upstream.Reply{Class: upstream.Transient, Reason: "the reply is not JSON with the field " + field}, MayHaveRun: true}
		}
		return nil
	})
	return reply, err
}

// send makes a call whose reply says nothing that is needed.
func (c *client) send(ctx context.Context, method string, to Target, path string) error {
	return c.stream(ctx, call{method: method, to: to, path: path}, func(io.Reader) error { return nil })
}

// remove deletes a thing, unless it is gone already.
func (c *client) remove(ctx context.Context, to Target, path string) error {
	if err := c.send(ctx, http.MethodDelete, to, path); !IsGone(err) {
		return err
	}
	return nil
}

// pageSize is the most that OpenAI lists at once.
const pageSize = "100"

// list visits a list's items, the newest first, until visit returns false. cursor names the parameter that asks for the next page.
func (c *client) list(ctx context.Context, to Target, path, cursor string, visit func(item gjson.Result) bool) error {
	query := url.Values{"limit": {pageSize}}
	for range maxPages {
		page, err := c.object(ctx, call{method: http.MethodGet, to: to, path: path, query: query}, "data")
		if err != nil {
			return err
		}
		items := page.Get("data").Array()
		for _, item := range items {
			if !visit(item) {
				return nil
			}
		}
		if len(items) == 0 || !page.Get("has_more").Bool() {
			return nil
		}
		query.Set(cursor, items[len(items)-1].Get("id").Str)
	}
	return &Error{Reply: upstream.Reply{Class: upstream.Failed, Reason: fmt.Sprintf("the list of %s has over %d pages", path, maxPages)}}
}
