package batch

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/internal/status"
)

// holdEndured is how long a run waits for the API to take calls again: for a
// trial or two, or longer if it has had answers.
func holdEndured(answered bool) time.Duration {
	if answered {
		return 25 * time.Second
	}
	return 2 * time.Second
}

// askEvery is how often the whole status is read, which is no small work for the embedded Redis.
const askEvery = 2 * time.Second

// allWait reports whether at most one of the run's rows is being tried.
func (r *run) allWait(ctx context.Context) bool {
	survey, err := line.Of(r.Limiter).Survey(ctx)
	return err == nil && int(survey.Waiting)+1 >= r.window.size()
}

// watch shows the progress, and stops the run if the API's key or credit is gone, or the API itself is.
func (r *run) watch(ctx context.Context) {
	limiter := line.Of(r.Limiter)
	first := r.counts()
	shown := newProgress(r.Progress, r.Columns, first)
	defer shown.end()
	atStart, _ := limiter.Status(ctx, limit.Request{}) // without it, any refusal counts as new
	open, reason, asked := time.Now(), wait{}, time.Time{}
	for sched.Sleep(ctx, 250*time.Millisecond) == nil {
		r.window.wake() // a trial ends with time too
		now := r.progress()
		limits, err := limiter.Status(ctx, limit.Request{})
		if err != nil {
			shown.show(now, wait{on: "Redis", standsStill: true})
			continue
		}
		if stop := limits.Stopped(); stop == nil || !r.allWait(ctx) {
			open = time.Now()
		} else if stop.Kind == limit.StopHold && limits.Refused > atStart.Refused && time.Since(open) > holdEndured(now.Succeeded > first.Succeeded) {
			r.stop(fmt.Errorf("stopped early: %s", stop.Reason))
		}
		// It stops just before trials would spend their rows' retries.
		for _, stop := range limits.Stops {
			what := map[string]string{limit.StopDown: "the API", limit.StopNoCredential: "the token service"}[stop.Kind]
			if maxDown := limiter.Spec().DownFor(); what != "" && maxDown > 0 && stop.Age > maxDown-time.Second && limits.Stopped() != nil {
				r.stop(fmt.Errorf("stopped early: %s has been down for max_down, %s: %s", what, status.Duration(maxDown.Seconds()), stop.Reason))
			}
		}
		if shown.due() {
			if time.Since(asked) > askEvery || status.Stoppage(limits) != "" {
				reason, asked = r.waitingOn(ctx, limits), time.Now()
			}
			shown.show(now, reason)
		}
	}
}

func (r *run) counts() Summary {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.summary
}

// progress leaves out the duplicates, which take no time and are answered last, and the rows that the run cannot answer.
func (r *run) progress() Summary {
	now := r.counts()
	now.Rows -= len(r.originalOf)
	if r.Via == nil {
		now.Rows -= len(r.atProvider)
	}
	return now
}

func (r *run) waitingOn(ctx context.Context, limits limit.Status) wait {
	if reason := status.Stoppage(limits); reason != "" {
		return wait{on: reason, standsStill: limits.Paused || limits.Stopped() != nil}
	}
	if r.Local == nil && status.Unserved(r.Redis, r.queue) {
		return wait{on: "a worker for the queue " + status.Printable(r.queue), standsStill: true}
	}
	report, err := status.NewReader(r.Redis, status.Glance).Read(ctx, []*line.Line{line.Of(r.Limiter)})
	if err != nil {
		return wait{on: "replies"}
	}
	p := report.Policies[0]
	reason := wait{on: cmp.Or(p.WaitingOn, "replies"), standsStill: p.Waiting > 0 && p.HeldUpWaiting == p.Waiting}
	if p.Jobs > 0 {
		reason.on = strings.TrimPrefix(p.WaitingOn+", with "+p.JobWords(), ", with ")
	}
	return reason
}
