package engine

import (
	"context"
	"strconv"
)

// Verb is a kind of change to a limit; see lua/ops/change.lua.
type Verb string

// The changes.
const (
	Set         Verb = "set"
	SetIfAbsent Verb = "setnx"
	Unset       Verb = "unset"
	Add         Verb = "add"
	Refill      Verb = "refill"
)

// Change applies a verb to the limit at an index, or to one value of its key,
// and reports whether anything changed.
func (l *Limiter) Change(ctx context.Context, index int, value string, verb Verb, q Quota) (bool, error) {
	o := &op{
		name: "change", keys: escapeValue(value), once: verb == Add || verb == Refill, vital: true,
		args: words(strconv.Itoa(index+1), string(verb), itoa(q.Amount), micros(q.Period), itoa(q.Burst)),
	}
	if err := l.do(ctx, o); err != nil {
		return false, err
	}
	l.freed()
	return o.reply.int(0) == 1, nil
}

// Pause stops all admissions until Resume.
func (l *Limiter) Pause(ctx context.Context, reason string) error {
	return l.do(ctx, &op{name: "pause", args: escapeReason(reason), vital: true})
}

// Resume ends a pause and any cooldown.
func (l *Limiter) Resume(ctx context.Context) error {
	defer l.freed()
	return l.do(ctx, &op{name: "pause", vital: true})
}
