package limit

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/script"
)

// Gate is what the API has said, of the whole policy or of one value of its scope.
type Gate struct {
	// Member is set in a pool, and Tenant for an account that is one tenant's own.
	Member, Tenant string
	Value          string
	Cooldown       time.Duration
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
	// Lanes is how many lanes the line has, and StoppedLanes how many of them are parked behind a stop.
	Lanes, StoppedLanes int64
	// Jobs is how many jobs run at the provider, and OldestJob is the age of the oldest.
	Jobs      int64
	OldestJob time.Duration
	pool      []Member
}

// Status reads the limits that a request would draw on.
func (l *Limiter) Status(ctx context.Context, r Request) (Status, error) {
	request := script.StatusRequest{Keys: l.Demand(r).Keys}
	reply, err := script.Status.Run(ctx, l.runner, request)
	for reply.MoreExpired {
		reply, err = script.Status.Run(ctx, l.runner, request)
	}
	s := Status{
		Paused: reply.PauseReason != "", PauseReason: UnescapeReason(reply.PauseReason),
		Admitted: reply.Admitted, Refused: reply.Refused, Levels: reply.Levels, Lanes: reply.Lanes, StoppedLanes: reply.StoppedLanes, pool: l.spec.Pool,
		Jobs: reply.Jobs, OldestJob: reply.OldestJob,
	}
	for _, gate := range reply.Gates {
		g := Gate{Value: DecodeValue(l.spec.Scope, gate.Value), Cooldown: gate.Cooldown, Requests: gate.Requests, Tokens: gate.Tokens}
		if member, value, pooled := strings.Cut(gate.Value, "/"); pooled {
			g.Member, g.Value = member, DecodeValue(l.spec.Scope, value)
		}
		if tenant, value, isOwn := strings.Cut(gate.Value, "="); isOwn {
			g.Tenant, g.Value = Unescape(tenant), DecodeValue(l.spec.Scope, value)
		}
		if gate.Gap > 0 {
			g.Learned = 1 / gate.Gap.Seconds()
		}
		if g.Cooldown > 0 {
			g.Reason = UnescapeReason(gate.Reason)
		}
		s.Gates = append(s.Gates, g)
	}
	for _, b := range reply.Breakers {
		b.Reason = UnescapeReason(b.Reason)
		mask, _, _ := strings.Cut(b.Scope, "&")
		s.Stops = append(s.Stops, Stop{Breaker: b, Shared: SharedBy(b.Scope), Whole: strings.Trim(mask, "pc") == ""})
	}
	return s, err
}

var scopeKinds = map[rune]string{'p': "member", 'm': "model", 'r': "route", 't': "tenant", 'w': "worker"}

// SharedBy reads a breaker's scope: what its calls have in common, of member, model, route and tenant.
func SharedBy(scope string) map[string]string {
	shared, parts := map[string]string{}, strings.Split(scope, "&")
	for i, kind := range parts[0] {
		if name := scopeKinds[kind]; name != "" && parts[i+1] != "" {
			shared[name] = Unescape(parts[i+1])
		}
	}
	return shared
}

// The kinds of stop.
const (
	StopDown = script.Down
	StopHold = script.Blocked
	// StopNoCredential is a hold that passes by itself, once the token service answers.
	StopNoCredential = script.NoCredential
)

// Stop is a scope whose calls wait, but for a trial now and then.
type Stop struct {
	script.Breaker
	// Shared has what its calls have in common, of member, model, route and tenant.
	Shared map[string]string
	// Whole is set if it is all calls, or all to one member or with one credential.
	Whole bool
}

// Stopped returns the stop for which the whole line waits, if there is one.
func (s Status) Stopped() *Stop {
	if len(s.pool) > 0 && !slices.ContainsFunc(s.pool, func(m Member) bool { return s.StopOf(m.Name) == nil }) {
		return s.StopOf(s.pool[0].Name)
	}
	behind := s.StoppedLanes
	for i, stop := range s.Stops {
		if stop.stops("") && (stop.Alone && stop.Whole || behind >= s.Lanes && (behind > 0 || stop.Alone)) {
			return &s.Stops[i]
		}
	}
	return nil
}

func (s Stop) stops(member string) bool {
	return s.Kind != script.RateLimited && s.Shared["member"] == member
}

// StopOf returns the stop of a member that has taken no call since, or nil.
func (s Status) StopOf(member string) *Stop {
	if i := slices.IndexFunc(s.Stops, func(stop Stop) bool { return stop.stops(member) && stop.Alone }); i >= 0 {
		return &s.Stops[i]
	}
	return nil
}
