package parts

import (
	"cmp"
	"math"
	"time"
)

const (
	// Unbounded is the room in a queue that has refused nothing.
	Unbounded = math.MaxInt64 / 2
	// A queue's room grows by a quarter once firstPatience parts have ended, or after growEvery. Each refusal doubles the parts, up to mostPatience.
	firstPatience, mostPatience = 2, 64
	growEvery                   = 15 * time.Minute
	// margin is the share of a cap that is used, since sizes are estimates.
	margin = 0.98
)

// Queue learns how much a provider lets an account have queued. No API says, others may use the same queue, and the sizes
// that it is given are estimates. So it finds its room by refusals, which cost only an upload. The zero value has refused nothing.
type Queue struct {
	// Cap is the provider's own, or 0 until a refusal has named it.
	Cap int64
	// Refusals counts those that it has learned from.
	Refusals int

	// room is how much may be queued, or 0 for any amount.
	room int64
	// estimated and used are the sizes of some calls, by Sluice's count and by the provider's.
	estimated, used int64
	// isRecovering is set after a refusal with nothing of Sluice's queued. Each part that is taken then doubles the room.
	isRecovering bool
	// ended counts the parts, and changed is the time, since the room last changed.
	ended, patience int
	changed         time.Time
}

// Offer is the size that a queue's next part may have.
type Offer struct {
	// Most is half the room at most, so that one part still runs while the next is sent. A part of one call may take all that is Free.
	Most, Free int64
	// Least is the smallest that is worth sending, unless it has the last rows. Room is what all parts may have.
	Least, Room int64
}

// Offer says what may join some amount that is queued.
func (q *Queue) Offer(queued int64, now time.Time) Offer {
	if q.room == 0 {
		return Offer{Most: Unbounded, Free: Unbounded, Room: Unbounded}
	}
	if now.Sub(q.changed) > growEvery {
		q.setRoom(q.room+q.room/4+1, now)
	}
	free := q.room - queued
	return Offer{Most: min(q.room/2, free), Free: free, Least: min(q.room/10, queued), Room: q.room}
}

// Limit is the cap in the units of Sluice's estimates.
func (q *Queue) Limit() int64 {
	switch {
	case q.Cap == 0:
		return Unbounded
	case q.used == 0:
		return q.Cap
	}
	return int64(float64(q.Cap) * float64(q.estimated) / float64(q.used))
}

func (q *Queue) ceiling() int64 { return max(int64(float64(q.Limit())*margin), 1) }

func (q *Queue) setRoom(room int64, now time.Time) {
	q.room, q.ended, q.changed = max(min(room, q.ceiling()), 1), 0, now
}

// Refused learns from a part that did not fit beside some amount. It reports whether waiting may help more than a smaller part.
func (q *Queue) Refused(size, beside int64, now time.Time) (isTakenByOthers bool) {
	q.Refusals++
	room := cmp.Or(q.room, Unbounded)
	switch {
	case size+beside > q.ceiling():
		q.setRoom(room, now)
		return false
	case beside > 0:
		q.isRecovering, q.patience = false, min(2*cmp.Or(q.patience, firstPatience), mostPatience)
		q.setRoom(min(room, beside+size/2), now)
		return false
	}
	q.isRecovering = true
	q.setRoom(min(room, size-1), now)
	return true
}

// Taken learns that a part has been let in, which has brought what is queued to some amount.
func (q *Queue) Taken(queued int64, now time.Time) {
	if q.isRecovering && queued > q.room/2 {
		q.setRoom(2*max(q.room, queued), now)
	}
}

// Ended learns that a part has ended, in which calls of some estimated size have used some input.
func (q *Queue) Ended(estimated, used int64, now time.Time) {
	q.estimated, q.used, q.ended = q.estimated+estimated, q.used+used, q.ended+1
	switch {
	case q.room == 0:
	case q.ended >= cmp.Or(q.patience, firstPatience):
		q.setRoom(q.room+q.room/4+1, now)
	case q.room > q.ceiling():
		q.setRoom(q.room, now)
	}
}
