package line

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
)

// decodeValue leaves a breaker's scope as it is, for limit.SharedBy.
func decodeValue(per, value string) string {
	if per == script.PerScope {
		return value
	}
	return limit.DecodeValue(per, value)
}

func decodeCause(c script.Cause) script.Cause {
	c.Value, c.Reason = decodeValue(c.Per, c.Value), limit.UnescapeReason(c.Reason)
	return c
}

// HeldUp lists what holds waiters up for long, with the most waiters first. It reads at most
// so many pages of the parked lanes. whole is false if more waiters may be held up than it has counted.
func (l *Line) HeldUp(ctx context.Context, pages int) (causes []script.Cause, whole bool, err error) {
	type subject struct{ limit, value string }
	index := map[subject]int{}
	var request script.HeldUpRequest
	for range pages {
		reply, err := script.HeldUp.Run(ctx, l.Runner(), request)
		if err != nil {
			return nil, false, err
		}
		for _, c := range reply.Causes {
			i, isKnown := index[subject{c.Limit, c.Value}]
			if !isKnown {
				index[subject{c.Limit, c.Value}], causes = len(causes), append(causes, decodeCause(c))
				continue
			}
			causes[i].Waiting += c.Waiting
			causes[i].Partial = causes[i].Partial || c.Partial
			causes[i].Wait = min(causes[i].Wait, c.Wait)
		}
		request.From, whole = reply.Next, reply.Next == 0 || len(reply.Causes) == 0
		if whole {
			break
		}
	}
	slices.SortFunc(causes, func(a, b script.Cause) int {
		return cmp.Or(cmp.Compare(b.Waiting, a.Waiting), cmp.Compare(a.Value, b.Value), cmp.Compare(a.Limit, b.Limit))
	})
	return causes, whole && !slices.ContainsFunc(causes, func(c script.Cause) bool { return c.Partial }), nil
}

// Spent lists the limits, with their values, that have failed a request for lack of room and still lack it.
// It reads at most so many pages of them. whole is false if there are more.
func (l *Line) Spent(ctx context.Context, pages int) (causes []script.Cause, whole bool, err error) {
	if !slices.ContainsFunc(l.Spec().Limits, func(rule limit.Limit) bool { return rule.FailWhenSpent }) {
		return nil, true, nil
	}
	reply := script.SpentReply{Cursor: "0"}
	for page := 0; page < pages && !whole && err == nil; page++ {
		reply, err = script.SpentLimits.Run(ctx, l.Runner(), script.SpentRequest{Cursor: reply.Cursor})
		for _, c := range reply.Causes {
			causes = append(causes, decodeCause(c))
		}
		whole = reply.Cursor == "0"
	}
	slices.SortFunc(causes, func(a, b script.Cause) int {
		return cmp.Or(cmp.Compare(a.Value, b.Value), cmp.Compare(a.Limit, b.Limit))
	})
	return causes, whole, err
}
