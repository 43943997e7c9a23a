package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/batch/batchapi"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/parts"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/internal/status"
	"github.com/sluice/sluice/throttle/upstream"
)

const (
	// A part's first poll comes after firstPause, and each pause is half as long again, up to longestPause. So do the tries after an error.
	firstPause, longestPause = 250 * time.Millisecond, time.Minute
	// lookEvery is how often rows that wait are looked at.
	lookEvery = 500 * time.Millisecond
)

// backoff says when something is next due.
type backoff struct {
	due   time.Time
	pause time.Duration
}

func (b *backoff) isDue() bool { return !time.Now().Before(b.due) }

// putOff has it wait longer than last time, and no less than was asked for.
func (b *backoff) putOff(asked time.Duration) {
	b.pause = min(max(b.pause*3/2, firstPause), longestPause)
	b.due = time.Now().Add(max(b.pause, asked))
}

// via sends a run's rows through the provider's batch API, from one goroutine.
type via struct {
	*run
	// own has the limits of a run with no Redis.
	own    *local
	policy *line.Line
	rules  batchapi.Rules

	spool  *parts.Spool
	groups []*group
	parts  []*part
	payers map[string]*payer

	// sending is when the next part may be made, after an error.
	sending backoff
	// trouble is the latest error that may pass, and failingSince the time of the first since a step has succeeded.
	trouble      error
	failingSince time.Time
	// unfinished is why some rows are left, once all others are answered.
	unfinished error
	// written has the rows whose lines are not yet known to be on the disk.
	written []lineWritten
	shown   *progress
}

// part is one that this run follows.
type part struct {
	*parts.Part
	backoff
	creation
	group *group
	// calls has a nil for each row that has left the input.
	calls []call
	// size is what it takes of its queue.
	size int64
	// status is the provider's latest. isPolled is set once a poll has been tried.
	status   batchapi.Status
	isPolled bool
	// isTaken is set once it has passed the provider's validation.
	isTaken bool
	// endSeen is when a poll first showed it to have ended.
	endSeen time.Time
	// hasAskedToCancel is set once the provider has heard of --cancel.
	hasAskedToCancel bool
	// failures counts the downloads, or the deletions, that have fallen short.
	failures int
}

// checkVia refuses a batch that the provider's batch API cannot take.
func (j *Job) checkVia(ctx context.Context) error {
	if j.Via == nil {
		return nil
	}
	if j.savesEveryRow() {
		return input.Errorf("--via batch-api does not go with saving files")
	}
	var unsupported error
	found, err := j.Input.Any(ctx, func(r *input.Row) bool {
		_, fault := j.Via.Route(r.Payload, "")
		if fault != nil && r.Fault == nil && unsupported == nil {
			unsupported = input.Errorf("%s: %s: %w", j.Input.Name, r.Place(), fault)
		}
		return fault == nil
	})
	if err != nil || found {
		return err
	}
	return unsupported
}

func (v *via) prepare(ctx context.Context, _ []input.Digest) error {
	v.own, v.policy, v.rules, v.payers = &local{v.run}, line.Of(v.Limiter), v.Via.Rules(), map[string]*payer{}
	if v.ledger.HasTickets() && v.ledger.IsShared == v.Local.Embedded {
		how := map[bool]string{true: "with", false: "without"}[v.ledger.IsShared]
		return input.Errorf("the parts in %s were sent %s --redis; collect them the same way, so that their spend is booked where it is reserved", v.ledger.Path, how)
	}
	v.ledger.IsShared = !v.Local.Embedded
	if v.state.OnFleet {
		v.notice("A fleet may still have rows of this batch, which would be paid for again. enqueue collects them.")
	}
	if err := v.own.takeOver(ctx); err != nil {
		return err
	}
	return v.saveOwnLimits()
}

func (v *via) saveOwnLimits() error {
	if !v.Local.Embedded {
		return nil
	}
	return v.own.saveLimits(nil)
}

func (v *via) work(ctx context.Context) error {
	v.shown = newProgress(v.Progress, v.Columns, v.counts())
	defer v.shown.end()
	err := v.readRows(ctx)
	for err == nil && ctx.Err() == nil && v.hasWork() {
		err = v.step(ctx)
		if err == nil && ctx.Err() == nil && v.hasWork() {
			v.shown.say(v.progress(), v.whereabouts())
			_ = sched.Sleep(ctx, v.untilDue()) // the loop sees the context's end
		}
	}
	v.stop(cmp.Or(err, v.unfinished, errFinished))
	return nil
}

func (v *via) hasWork() bool {
	return len(v.parts) > 0 || !v.Cancel && slices.ContainsFunc(v.groups, (*group).hasRows)
}

// step takes each part that is due a stage further, and then makes a new one if it can.
func (v *via) step(ctx context.Context) error {
	for _, p := range slices.Clone(v.parts) {
		for p.isDue() && ctx.Err() == nil && slices.Contains(v.parts, p) {
			if err := v.endure(ctx, &p.backoff, v.advance(ctx, p)); err != nil {
				return err
			}
		}
	}
	if v.Cancel || ctx.Err() != nil || !v.sending.isDue() || slices.ContainsFunc(v.parts, (*part).holdsUpOthers) {
		return nil
	}
	if err := v.addPart(ctx); err != nil {
		return v.endure(ctx, &v.sending, err)
	}
	return nil
}

func (v *via) advance(ctx context.Context, p *part) error {
	switch p.Stage {
	case parts.Unsent:
		return v.create(ctx, p)
	case parts.Creating:
		return v.find(ctx, p)
	case parts.Running:
		return v.poll(ctx, p)
	}
	return v.closePart(ctx, p)
}

func (v *via) untilDue() time.Duration {
	wait := longestPause
	if slices.ContainsFunc(v.groups, (*group).hasRows) {
		wait = lookEvery
	}
	for _, p := range v.parts {
		wait = min(wait, time.Until(p.due))
	}
	return wait
}

// errRedis marks an error of Redis's, which may pass.
var errRedis = errors.New("cannot reach Redis")

// endure puts off a step whose error may pass, and returns any other.
func (v *via) endure(ctx context.Context, next *backoff, err error) error {
	if err == nil || ctx.Err() != nil && errors.Is(err, context.Cause(ctx)) {
		v.trouble, v.failingSince = nil, time.Time{}
		return nil
	}
	failure, isOfAPI := errors.AsType[*batchapi.Error](err)
	patience, asked := outageEndured, time.Duration(0)
	switch {
	case isOfAPI && (failure.Class == upstream.Blocked || failure.Class == upstream.Failed):
		return fmt.Errorf("stopped early: %w", err)
	case isOfAPI && failure.Class == upstream.Transient:
		patience, asked = v.policy.Spec().DownFor(), failure.Wait
	case isOfAPI:
		patience, asked = 0, failure.Wait
	case !errors.Is(err, errRedis):
		return err
	}
	v.trouble, v.failingSince = err, cmp.Or(v.failingSince, time.Now())
	if patience > 0 && time.Since(v.failingSince) > patience {
		return fmt.Errorf("stopped early, after %s of errors: %w", status.Duration(patience.Seconds()), err)
	}
	next.putOff(asked)
	return nil
}

// tidyFor is how long a run that ends spends on the parts that it has not sent, or has collected.
const tidyFor = 10 * time.Second

func (v *via) finish(ctx context.Context, _ error) error {
	ctx, cancel := context.WithTimeout(ctx, tidyFor)
	defer cancel()
	for _, p := range slices.Clone(v.parts) {
		if p.Stage == parts.Unsent {
			_ = v.withdraw(p) // the next run does what is left undone
		}
		if p.Stage == parts.Collected {
			_ = v.closePart(ctx, p)
		}
		p.dropContent()
	}
	if v.spool != nil {
		v.spool.Close()
	}
	return errors.Join(v.commit(), v.saveOwnLimits())
}

func (v *via) notice(format string, args ...any) {
	if v.shown != nil {
		v.shown.end()
	}
	_, _ = fmt.Fprintf(v.Progress, format+"\n", args...)
}
