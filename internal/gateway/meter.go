package gateway

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/worker"
)

// Meter hears of the gateway's requests and, as a worker.Observer, of the calls that its proxy makes for them.
type Meter interface {
	worker.Observer
	// CountRequest is given only names from the config, or "" for a client or a policy that is not known.
	CountRequest(policy, client, route, outcome string)
}

// How a request has ended.
const (
	succeeded = "succeeded"
	// refused and failed are the API's doing, or that of the way there.
	refused = "refused"
	failed  = "failed"
	// turnedAway is for a request that the gateway's limits or bounds have stopped.
	turnedAway   = "turned_away"
	invalid      = "invalid"
	unauthorized = "unauthorized"
	// abandoned is for a request whose client has left.
	abandoned = "abandoned"
)

type noMeter struct{}

func (noMeter) Observe(context.Context, worker.Event) {}

func (noMeter) CountRequest(_, _, _, _ string) {}

// outcomeOfRefusal is for a request that the gateway has answered itself. lastCall is the outcome of its last call, or nil.
func outcomeOfRefusal(r *refusal, lastCall *string) string {
	switch r.status {
	case http.StatusUnauthorized, http.StatusForbidden:
		return unauthorized
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		if lastCall != nil && *lastCall == refused {
			return refused
		}
		return turnedAway
	case http.StatusBadGateway, http.StatusGatewayTimeout:
		return failed
	}
	return invalid
}

// hasLeft reports whether an error only says that a request's client is gone.
func hasLeft(r *http.Request, err error) bool {
	return r.Context().Err() != nil && !errors.As(err, new(*refusal))
}

func (p *proxyRequest) tell(kind worker.EventKind, wait time.Duration) {
	p.gateway.Meter.Observe(p.ctx, worker.Event{Kind: kind, Policy: p.api.Policy.Name, Wait: wait})
}

// observe hears of each of the request's calls as it ends.
func (p *proxyRequest) observe(o line.Outcome) {
	p.unsent.Store(!o.Sent)
	kind, outcome := worker.CallFailed, failed
	switch {
	case o.Refused:
		kind, outcome = worker.CallRefused, refused
		p.tell(worker.Refused, 0)
	case o.Accepted:
		kind, outcome = worker.CallSucceeded, succeeded
	}
	p.tell(kind, time.Since(p.admitted))
	p.outcome.Store(&outcome)
}
