package batch

import (
	"context"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/pack"
)

// This file keeps one tenant's rows from filling the window while it waits, and so holding up the tenants that follow it in the file.

const (
	// maxBacklogBytes bounds the rows that have been passed over. Past it, the rest of the file waits for them.
	maxBacklogBytes = 32 << 20
	// rowOverhead is about what a row takes in memory beyond its text.
	rowOverhead = 400
)

// backlog is the rows that have been read, and wait for their tenants' earlier rows.
type backlog struct {
	window   *window
	send     func(*row) error
	byTenant map[string][]*row
	bytes    int
}

// sendThoseOut passes to send the calls that an earlier run may have made, and returns the sums of their rows.
func (r *run) sendThoseOut(ctx context.Context, send func(*row) error) (map[input.Digest]bool, error) {
	wereOut := map[input.Digest]bool{}
	if !r.notes.anyOut() {
		return wereOut, nil
	}
	packs := map[string][]member{}
	err := r.unanswered(ctx, func(next *row) error {
		note := r.notes.get(next.Sum)
		if !note.isOut() {
			return nil
		}
		wereOut[next.Sum] = true
		if note.Pack == "" {
			return send(next)
		}
		packs[note.Pack] = append(packs[note.Pack], member{next, pack.ItemOf(&next.Row)})
		return nil
	})
	for _, members := range packs {
		if err == nil {
			err = send(r.callFor(members))
		}
	}
	return wereOut, err
}

// inTurns passes the unanswered rows to send: each tenant's in their order, and none while its tenant has its share of the window.
// Rows whose calls are out come first, since the others may be waiting for their slots.
func (r *run) inTurns(ctx context.Context, send func(*row) error) error {
	wereOut, err := r.sendThoseOut(ctx, send)
	if err != nil {
		return err
	}
	others := func(visit func(*row) error) error {
		return r.calls(ctx, func(next *row) bool { return !wereOut[next.Sum] }, visit)
	}
	if !r.Input.HasTenants {
		return others(send)
	}
	b := &backlog{window: r.window, send: send, byTenant: map[string][]*row{}}
	err = others(func(next *row) error {
		tenant := next.Payload.Tenant
		next.DropCells()
		b.byTenant[tenant], b.bytes = append(b.byTenant[tenant], next), b.bytes+sizeInBacklog(next)
		if err := b.release(append(b.window.takeFreed(), tenant)); err != nil {
			return err
		}
		return b.shrinkTo(ctx, maxBacklogBytes)
	})
	if err != nil {
		return err
	}
	return b.shrinkTo(ctx, 0)
}

func sizeInBacklog(r *row) int {
	return rowOverhead*r.rows() + len(r.Payload.URL) + len(r.Payload.Body) + len(r.Metadata)
}

// release sends as many rows of some tenants as have room.
func (b *backlog) release(tenants []string) error {
	for _, tenant := range tenants {
		rows := b.byTenant[tenant]
		for ; len(rows) > 0 && b.window.hasRoomFor(tenant); rows = rows[1:] {
			next := rows[0]
			rows[0], b.bytes = nil, b.bytes-sizeInBacklog(next)
			if err := b.send(next); err != nil {
				return err
			}
		}
		if b.byTenant[tenant] = rows; len(rows) == 0 {
			delete(b.byTenant, tenant)
		}
	}
	return nil
}

// shrinkTo sends rows as their tenants' earlier rows are answered, until the rest take no more than some bytes.
func (b *backlog) shrinkTo(ctx context.Context, bytes int) error {
	for b.bytes > bytes {
		if err := b.window.awaitFreed(ctx); err != nil {
			return err
		}
		if err := b.release(b.window.takeFreed()); err != nil {
			return err
		}
	}
	return nil
}
