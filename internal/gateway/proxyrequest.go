package gateway

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/denial"
	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/makers"
	"github.com/sluice/sluice/internal/sentbody"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const (
	defaultMaxWait = time.Minute
	// leastWait lets a request that may not wait go at once, although calls are booked a moment apart.
	leastWait = 50 * time.Millisecond
)

// proxyRequest is a request on its way through the line and the proxy. It is a line.Remote and a line.Gateway.
type proxyRequest struct {
	*request
	gateway *Gateway
	// ctx ends when the client leaves.
	ctx context.Context
	// described is the JSON that describes the call, until the call has a reply.
	described []byte
	// path is under the API's base URL.
	path    *url.URL
	getBody func() (io.ReadCloser, error)
	// inMemory is the body, or nil if there is none or it is on the disk.
	inMemory *sentbody.Body
	asked    limit.Request
	until    time.Time
	// admitted is when the request's last turn came.
	admitted time.Time
	// turn is the request's turn, from when it is given until it is used. since is when the request first came to the line.
	turn    *feedback.Call
	since   int64
	failure error
	// unsent is set if the request's last call failed before a byte of it was written.
	unsent atomic.Bool
}

func proxyRequestOf(r *http.Request) *proxyRequest {
	p, _ := line.CallOptionsOf(r.Context()).Remote.(*proxyRequest)
	return p
}

func (p *proxyRequest) readOptions() error {
	if p.Method == http.MethodConnect || p.Method == http.MethodTrace {
		return refuse(http.StatusMethodNotAllowed, "the gateway does not pass on %s", p.Method)
	}
	path, err := httptask.ParsePath("/" + p.rest)
	if err != nil {
		return refuse(http.StatusBadRequest, "the %v", err)
	}
	if p.api.IsJob(p.Method, path.Path) {
		return refuse(http.StatusBadRequest, "this call submits a job, which the proxy cannot follow; POST it as a task to /tasks/%s", p.api.Policy.Name)
	}
	var asked throttle.Request
	path.RawQuery = strings.Join(slices.DeleteFunc(strings.Split(p.URL.RawQuery, "&"), func(pair string) bool {
		member, namesMember := strings.CutPrefix(pair, memberParameter+"=")
		if namesMember {
			asked.Member = member
		}
		return namesMember || p.isTokenParameter(pair)
	}), "&")
	placed, err := p.placement(asked)
	if err != nil {
		return err
	}
	wait, err := parseWait("Sluice-Max-Wait", p.Header.Get("Sluice-Max-Wait"), defaultMaxWait)
	p.path, p.asked = path, limit.Request(placed)
	p.until = time.Now().Add(max(wait, leastWait))
	return err
}

func (p *proxyRequest) describe() (err error) {
	seen := p.api.Dialect.Describe(p.api.limiter, p.Method+" "+p.api.Address(p.path).EscapedPath(), p.described)
	p.asked.Keys, p.asked.Cost = seen.Keys, seen.Cost
	p.api.WarnOfUncounted(p.api.limiter, p.asked)
	p.asked, err = line.Of(p.api.limiter).Spec().Prepare(p.asked)
	return err
}

// Open implements line.Gateway.
func (p *proxyRequest) Open() context.Context { return p.api.open }

// Current implements line.Gateway.
func (p *proxyRequest) Current() (_ *line.Line, _ limit.Request, err error) {
	newest := p.gateway.current().apis[p.api.Policy.Name]
	if newest == nil || newest.open != p.api.open {
		return nil, p.asked, errRemoved
	}
	if newest != p.api {
		p.api = newest
		err = p.describe()
	}
	return line.Of(p.api.limiter), p.asked, err
}

func (p *proxyRequest) firstTurn() (err error) {
	if p.asked.Member == "" {
		p.asked.Member = makers.Find(line.Of(p.api.limiter), p.path.Path, p.described)
	}
	err = p.describe()
	if err == nil {
		p.turn, err = p.wait()
	}
	return err
}

func (p *proxyRequest) wait() (*feedback.Call, error) {
	start := time.Now()
	turn, probe, err := line.Of(p.api.limiter).Wait(p.ctx, line.Caller{Request: p.asked, MaxWait: p.Patience(), Reports: true, Arrival: p.since, Gateway: p})
	switch {
	case err != nil:
		return nil, err
	case turn == nil:
		return nil, denial.Of(line.Of(p.api.limiter).Spec(), p.asked, probe)
	case p.ctx.Err() != nil:
		return nil, errors.Join(p.ctx.Err(), turn.Refund(p.ctx))
	}
	p.since, p.admitted = turn.Arrival, time.Now()
	p.tell(worker.Admitted, p.admitted.Sub(start))
	return turn, nil
}

// pass makes the call, and passes its reply on.
func (p *proxyRequest) pass() error {
	p.api.proxy.ServeHTTP(p.w, p.WithContext(line.WithCallOptions(p.ctx, line.CallOptions{Remote: p, Observe: p.observe})))
	if p.turn != nil {
		_ = p.turn.Refund(p.ctx) // what is not given back is only lost quota
		return refuse(http.StatusBadRequest, "the request cannot be passed on: %v", p.failure)
	}
	if p.failure != nil && p.unsent.Load() && p.ctx.Err() == nil {
		return neverSent{p.failure}
	}
	return p.failure
}

// Admit implements line.Remote.
func (p *proxyRequest) Admit() (turn *feedback.Call, err error) {
	turn, p.turn = p.turn, nil
	if turn != nil {
		return turn, nil
	}
	return p.wait()
}

// PassOver implements line.Remote.
func (p *proxyRequest) PassOver(member string) { p.asked = p.asked.PassingOver(member) }

// Patience implements line.Remote.
func (p *proxyRequest) Patience() time.Duration { return time.Until(p.until) }

// Timeout implements line.Remote.
func (p *proxyRequest) Timeout() time.Duration { return p.api.Timeout }
