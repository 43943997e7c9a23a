package line

import (
	"context"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
)

// Name is how the line names the task.
func (t TaskRef) Name() string { return t.encode() }

// SetAside gives a task a place from which it is not pulled before a time.
func (p *Puller) SetAside(ctx context.Context, t Task, wait time.Duration) (Turn, error) {
	request := p.request(Newcomer{Task: t})
	request.DeferFor = max(wait, time.Millisecond)
	return p.ask(ctx, t, request, Turn{})
}

// EachJobOfTenant passes to f the tasks of a tenant whose jobs run at the provider, a page at a time.
func (l *Line) EachJobOfTenant(ctx context.Context, tenant string, f func([]TaskRef) error) error {
	return l.eachPlace(ctx, script.RecordsPrefix(l.Spec().Name)+"job-tasks", func(fields []string) error {
		var tasks []TaskRef
		for ; len(fields) > 0; fields = fields[2:] {
			if whose, task, _ := strings.Cut(fields[1], " "); whose == limit.EscapeValue(tenant) {
				tasks = append(tasks, decodeTask(task))
			}
		}
		return f(tasks)
	})
}

// PollsAsSeen returns the line of this policy's polls, for one who only looks at it.
func (l *Line) PollsAsSeen() *Line { return New(l.Runner().Redis(), l.Spec().Polls(nil)) }

type pollsKey struct{}

// WithPolls returns a context whose HTTP calls under a policy are paced by the line of that policy's polls.
func WithPolls(ctx context.Context, polls *Line) context.Context {
	return context.WithValue(ctx, pollsKey{}, polls)
}

// PollsIn returns the line that takes this one's place for a context's calls, or nil.
func (l *Line) PollsIn(ctx context.Context) *Line {
	if polls, _ := ctx.Value(pollsKey{}).(*Line); polls != nil && polls.Spec().IsPollsOf(l.Spec()) {
		return polls
	}
	return nil
}
