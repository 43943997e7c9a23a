package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/batch/batchapi"
	"github.com/sluice/sluice/internal/batch/parts"
	"github.com/sluice/sluice/throttle/upstream"
)

// This file follows a part from its creation until nothing is left of it.

const (
	// mostFailures is how often a download or a deletion is tried.
	mostFailures = 3
	// outputWithin is how long an ended part's file of answers is waited for, before its rows are taken to be missing.
	outputWithin = 2 * time.Minute
)

func (v *via) poll(ctx context.Context, p *part) error {
	p.isPolled = true
	if err := v.holdMoney(ctx, p); err != nil {
		return err
	}
	now, err := v.Via.Get(ctx, p.Handle)
	if err != nil {
		return v.unlessGone(p, err)
	}
	wasTaken := p.isTaken
	p.status, p.isTaken = now, !now.IsValidating && now.Refusal == nil
	if p.isTaken && !wasTaken {
		v.taken(p)
	}
	if now.HasEnded {
		p.ResultFiles, p.endSeen = now.ResultFiles, cmp.Or(p.endSeen, time.Now())
	}
	switch {
	case now.Refusal != nil && now.Done == 0:
		return v.refused(ctx, p, *now.Refusal, 0)
	case now.LacksOutput && time.Since(p.endSeen) < outputWithin:
	case now.HasEnded:
		return v.unlessGone(p, v.collect(ctx, p))
	case v.Cancel && !p.hasAskedToCancel:
		return v.cancel(ctx, p)
	}
	p.putOff(0)
	return nil
}

// taken learns from a part that the provider has let into its queue.
func (v *via) taken(p *part) {
	g := p.group
	g.queue.backoff, g.trialCalls, g.badParts = backoff{}, min(2*g.trialCalls, v.rules.Calls), 0
	g.queue.shutSince = time.Time{}
	g.queue.Taken(p.beside+p.size, time.Now())
}

// unlessGone says how to go on if the provider no longer has a part or its results.
func (v *via) unlessGone(p *part, err error) error {
	if !batchapi.IsGone(err) {
		return err
	}
	// A batch may be a moment late in showing.
	if p.failures++; p.failures < mostFailures {
		p.putOff(0)
		return nil
	}
	return fmt.Errorf("stopped early: the provider does not have the batch %s, or its results (%s). See that the key is of the account that sent it. "+
		`If they are gone for good, set the "stage" of the part %s in %s to "unsent", and its rows are sent again`, p.ID, err.Error(), p.Label, v.ledger.Path)
}

func (v *via) cancel(ctx context.Context, p *part) error {
	p.IsCancelled = true
	if err := v.ledger.Save(); err != nil {
		return err
	}
	err := v.Via.Cancel(ctx, p.Handle)
	// A batch that is ending cannot be cancelled, and need not be.
	if failure, ok := errors.AsType[*batchapi.Error](err); ok && failure.Class == upstream.Failed {
		v.notice("The batch %s is not cancelled, and is collected when it ends: %v", p.ID, err)
	} else if err != nil {
		return err
	}
	p.hasAskedToCancel, p.backoff = true, backoff{}
	p.putOff(0)
	return nil
}

// closePart bills a collected part, deletes its files, and forgets it.
func (v *via) closePart(ctx context.Context, p *part) error {
	if err := v.bill(p); err != nil {
		return err
	}
	if err := v.Via.Delete(ctx, p.Handle); err != nil {
		if p.failures++; p.failures < mostFailures || ctx.Err() != nil {
			p.putOff(0)
			return nil
		}
		v.notice("The provider may still have the files of the part %s, which could not be deleted: %v", p.Label, err)
	}
	v.parts = slices.DeleteFunc(v.parts, func(other *part) bool { return other == p })
	v.ledger.Parts = slices.DeleteFunc(v.ledger.Parts, func(other *parts.Part) bool { return other == p.Part })
	return v.ledger.Save()
}
