package limit

import (
	"context"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/script"
)

// Gate is what the API has said, of the whole policy or of one value of its scope.
type Gate struct {
	Value    string
	Cooldown time.Duration
	// Learned is the calls a second that the fleet keeps to, or 0.
	Learned float64
	Reason  string
	// What the API reports is left, or -1.
	Requests, Tokens int64
}

// Status is the state of a policy's limits.
type Status struct {
	Paused            bool
	PauseReason       string
	Admitted, Refused int64
	Levels            []script.Level
	Gates             []Gate // the whole policy's comes first
	Stops             []Stop
	// Lanes is how many the line has.
	Lanes int64
}

// Status reads the limits that a request would draw on.
func (l *Limiter) Status(ctx context.Context, r Request) (Status, error) {
	reply, err := script.Status.Run(ctx, l.runner, script.StatusRequest{Keys: l.Demand(r).Keys})
	s := Status{
		Paused: reply.PauseReason != "", PauseReason: unescapeReason(reply.PauseReason),
		Admitted: reply.Admitted, Refused: reply.Refused, Levels: reply.Levels, Lanes: reply.Lanes,
	}
	for _, gate := range reply.Gates {
		g := Gate{Value: Unescape(gate.Value), Cooldown: gate.Cooldown, Requests: gate.Requests, Tokens: gate.Tokens}
		if gate.Gap > 0 {
			g.Learned = 1 / gate.Gap.Seconds()
		}
		if g.Cooldown > 0 {
			g.Reason = unescapeReason(gate.Reason)
		}
		s.Gates = append(s.Gates, g)
	}
	for _, b := range reply.Breakers {
		b.Reason = unescapeReason(b.Reason)
		stop := Stop{Breaker: b, Shared: map[string]string{}}
		parts := strings.Split(b.Scope, "&")
		for i, kind := range parts[0] {
			if name := scopeKinds[kind]; name != "" && parts[i+1] != "" {
				stop.Shared[name] = Unescape(parts[i+1])
			}
		}
		stop.Whole = parts[0] == "" || parts[0] == "c"
		s.Stops = append(s.Stops, stop)
	}
	return s, err
}

var scopeKinds = map[rune]string{'m': "model", 'r': "route", 't': "tenant"}

// The kinds of stop.
const (
	StopDown = "down"
	StopHold = "hold"
)

// Stop is a scope whose calls wait, but for a trial now and then.
type Stop struct {
	script.Breaker
	// Shared has what its calls have in common, of model, route and tenant.
	Shared map[string]string
	// Whole is set if it is all calls, or all with one credential.
	Whole bool
}

// Stopped returns the stop for which the whole line waits, if there is one.
func (s Status) Stopped() *Stop {
	behind := int64(0)
	for _, stop := range s.Stops {
		behind += stop.Lanes
	}
	for i, stop := range s.Stops {
		if (stop.Kind == StopDown || stop.Kind == StopHold) && (stop.Alone && stop.Whole || behind >= s.Lanes && (behind > 0 || stop.Alone)) {
			return &s.Stops[i]
		}
	}
	return nil
}
