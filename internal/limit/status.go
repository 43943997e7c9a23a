package limit

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/script"
)

// Gate is what the API has said, of the whole policy or of one value of its scope.
type Gate struct {
	Value    string
	Cooldown time.Duration
	Held     bool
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
}

// Status reads the limits that a request would draw on.
func (l *Limiter) Status(ctx context.Context, r Request) (Status, error) {
	reply, err := script.Status.Run(ctx, l.runner, script.StatusRequest{Keys: l.Demand(r).Keys})
	s := Status{
		Paused: reply.PauseReason != "", PauseReason: unescapeReason(reply.PauseReason),
		Admitted: reply.Admitted, Refused: reply.Refused, Levels: reply.Levels,
	}
	for _, gate := range reply.Gates {
		g := Gate{Value: Unescape(gate.Value), Cooldown: gate.Cooldown, Held: gate.Held, Requests: gate.Requests, Tokens: gate.Tokens}
		if gate.Gap > 0 {
			g.Learned = 1 / gate.Gap.Seconds()
		}
		if g.Cooldown > 0 || g.Held {
			g.Reason = unescapeReason(gate.Reason)
		}
		s.Gates = append(s.Gates, g)
	}
	return s, err
}
