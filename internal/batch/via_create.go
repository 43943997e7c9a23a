package batch

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/batch/batchapi"
	"github.com/sluice/sluice/internal/batch/parts"
	"github.com/sluice/sluice/internal/scratch"
)

// This file gets a part to the provider once, whatever replies are lost. No create is idempotent.

// appearsWithin is how long a batch whose create got no reply is looked for, before it is taken not to exist.
const appearsWithin = 10 * time.Second

// creation is what a run knows of a part's way to the provider.
type creation struct {
	// isInherited is set for an earlier run's part, and holdsMoney once Redis has heard of the part from this run.
	isInherited, holdsMoney bool
	content                 *os.File
	contentSize             int64
	// mayHaveUpload is set after an upload has failed.
	mayHaveUpload bool
	// beside is what its queue had when it was created, and refusals how many parts that had refused.
	beside   int64
	refusals int
	// lookUntil is when the search for it may end. isLastLook is set once its upload is gone, so that no create can still succeed.
	lookUntil  time.Time
	isLastLook bool
	// strangers has the IDs of batches that were found to be others'.
	strangers []string
}

func (c *creation) dropContent() {
	scratch.Discard(c.content)
	c.content = nil
}

// holdsUpOthers reports whether the next part should wait to see what becomes of this one.
func (p *part) holdsUpOthers() bool {
	return p.Stage == parts.Unsent || p.Stage == parts.Creating && time.Now().Before(p.lookUntil) || p.Stage == parts.Running && !p.isPolled
}

// callID names a part's call. Users' own IDs may not be what the provider allows.
func (p *part) callID(position int) string { return p.Label + "-" + strconv.Itoa(position) }

// positionOf reports false for an ID that is of no call of the part's.
func (p *part) positionOf(id string) (int, bool) {
	position, err := strconv.Atoi(strings.TrimPrefix(id, p.Label+"-"))
	return position, err == nil && position >= 0 && position < p.Calls && id == p.callID(position)
}

// writeContent writes what the provider is sent for a part.
func (v *via) writeContent(p *part) (err error) {
	p.content, err = scratch.New()
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(p.content, 64<<10)
	for position, c := range p.calls {
		sent, err := v.load(c)
		if err != nil {
			return err
		}
		body, err := sent.Local.WithInserts(sent.Payload.Body)
		if err != nil {
			return fmt.Errorf("%s: %s: %w", v.Input.Name, sent.Place(), err)
		}
		before := v.rules.Between
		if position == 0 {
			before = v.rules.Open
		}
		_, _ = out.WriteString(before) // Flush reports any error
		_, _ = out.Write(v.Via.Entry(p.Target, p.callID(position), body))
	}
	_, _ = out.WriteString(v.rules.Close)
	if err := out.Flush(); err != nil {
		return err
	}
	p.contentSize, err = p.content.Seek(0, io.SeekCurrent)
	return err
}

func (v *via) setStage(p *part, stage parts.Stage) error {
	p.Stage, p.backoff, p.failures = stage, backoff{}, 0
	return v.ledger.Save()
}

// create sends a part that has been noted.
func (v *via) create(ctx context.Context, p *part) error {
	if p.isInherited {
		return v.withdraw(p)
	}
	if p.content == nil {
		if err := v.writeContent(p); err != nil {
			return err
		}
	}
	content := io.NewSectionReader(p.content, 0, p.contentSize)
	if err := v.upload(ctx, p, content); err != nil {
		return v.unlessRefused(ctx, p, err)
	}
	p.beside, p.refusals = v.queued(p.group.queue), p.group.queue.Refusals
	tried := p.backoff
	if err := v.setStage(p, parts.Creating); err != nil {
		p.Stage = parts.Unsent
		return err
	}
	// A create that was cut short would leave a part that must be searched for.
	answered := context.AfterFunc(ctx, func() {
		_, _ = fmt.Fprintln(v.Progress, "\nWaiting for the provider to take a part. Ctrl-C again stops at once.")
	})
	created, err := v.Via.Create(context.WithoutCancel(ctx), p.Handle, content)
	answered()
	failure, _ := errors.AsType[*batchapi.Error](err)
	switch {
	case err == nil:
		return v.follow(p, created)
	case failure.MayHaveRun && failure.Refusal == nil:
		p.lookUntil, p.backoff = time.Now().Add(appearsWithin), tried
		return err
	}
	if err := v.setStage(p, parts.Unsent); err != nil {
		return err
	}
	p.backoff = tried
	return v.unlessRefused(ctx, p, err)
}

// upload does all that comes before a create.
func (v *via) upload(ctx context.Context, p *part, content *io.SectionReader) (err error) {
	if err := v.holdMoney(ctx, p); err != nil {
		return err
	}
	if p.mayHaveUpload {
		if err := v.Via.Delete(ctx, p.Handle); err != nil {
			return err
		}
		p.InputFile = ""
	}
	if p.InputFile == "" {
		v.shown.say(v.progress(), v.whereabouts())
		err = v.Via.Prepare(ctx, &p.Handle, content)
	}
	p.mayHaveUpload = err != nil
	return err
}

// unlessRefused returns the error of an upload or a create, unless that says what is wrong with the part.
func (v *via) unlessRefused(ctx context.Context, p *part, err error) error {
	if failure, ok := errors.AsType[*batchapi.Error](err); ok && failure.Refusal != nil {
		return v.refused(ctx, p, *failure.Refusal, failure.Wait)
	}
	return err
}

// follow notes a part's ID.
func (v *via) follow(p *part, created batchapi.Status) error {
	p.dropContent()
	p.ID, p.status = created.ID, created
	err := v.setStage(p, parts.Running)
	p.putOff(0)
	return err
}

// withdraw gives a part's calls back to their group. The provider has not run them.
func (v *via) withdraw(p *part) error {
	p.group.putBack(slices.DeleteFunc(stillWanted(p), func(c call) bool { return c == nil }))
	return v.retire(p)
}

// retire leaves of a part only what closePart needs.
func (v *via) retire(p *part) error {
	p.dropContent()
	p.calls = nil
	return v.setStage(p, parts.Collected)
}

// find looks for a part whose create has had no reply.
func (v *via) find(ctx context.Context, p *part) error {
	if p.ID != "" {
		return v.follow(p, batchapi.Status{ID: p.ID}) // someone has written it into the ledger
	}
	if p.lookUntil.IsZero() {
		p.lookUntil = time.Now().Add(appearsWithin)
	}
	isLate := time.Now().After(p.lookUntil)
	found, err := v.Via.Find(ctx, p.Handle)
	if err != nil {
		return err
	}
	var unproven []string
	for _, candidate := range found {
		isOwn, isKnown, err := v.prove(ctx, p, candidate)
		switch {
		case err != nil:
			return err
		case isOwn:
			return v.follow(p, candidate)
		case !isKnown:
			unproven = append(unproven, candidate.ID)
		}
	}
	switch {
	case len(unproven) > 1 || len(unproven) == 1 && v.Cancel:
		return fmt.Errorf("stopped early: the reply to a part's creation was lost, and it may be the provider's batch %s. Once that has ended, the same command can tell. "+
			`To settle it now, find the part %s in %s, and set its "id" to the batch that is Sluice's, or its "stage" to "unsent" if none is`,
			strings.Join(unproven, " or "), p.Label, v.ledger.Path)
	case len(unproven) == 1:
		p.status.Word = "perhaps " + unproven[0] + ", as its results will show"
	case p.isLastLook:
		return v.withdraw(p)
	case isLate:
		if err := v.Via.Delete(ctx, p.Handle); err != nil {
			return err
		}
		p.isLastLook = true
		return nil
	}
	p.putOff(0)
	if !isLate && p.due.After(p.lookUntil) {
		p.due = p.lookUntil
	}
	return nil
}

var errSeenOne = errors.New("one result is enough")

// prove tells whether a batch is a part's. With no label, only its results can show that, by their IDs.
func (v *via) prove(ctx context.Context, p *part, candidate batchapi.Status) (isOwn, isKnown bool, err error) {
	isTaken := slices.ContainsFunc(v.parts, func(other *part) bool { return other.ID == candidate.ID })
	switch {
	case v.rules.HasLabels:
		return true, true, nil
	case isTaken || slices.Contains(p.strangers, candidate.ID):
		return false, true, nil
	case !candidate.HasEnded:
		return false, false, nil
	}
	handle := batchapi.Handle{Target: p.Target, ResultFiles: candidate.ResultFiles}
	err = v.Via.Download(ctx, handle, func(body io.Reader) error {
		return v.eachLine(body, func(text []byte) error {
			if result, ok := v.Via.Result(text); ok {
				_, isOwn = p.positionOf(result.ID)
				return errSeenOne
			}
			return nil
		})
	})
	switch {
	case err == nil:
		return false, false, nil
	case !errors.Is(err, errSeenOne) && !batchapi.IsGone(err):
		return false, false, err
	case !isOwn:
		p.strangers = append(p.strangers, candidate.ID)
	}
	return isOwn, true, nil
}
