package engine

import (
	"crypto/rand"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// Limiter runs one policy for one worker. It is safe for concurrent use.
type Limiter struct {
	spec     Spec
	store    store
	rdb      redis.UniversalClient // nil for an in-process limiter
	stateKey string
	worker   string
	keyNames []string
	leased   bool
	quick    *quick

	header    atomic.Pointer[[]string]
	serial    atomic.Int64
	passed    atomic.Int64 // accepted calls that Redis has yet to count
	flowing   atomic.Int64 // tasks in a row that went with no wait
	roundTrip atomic.Int64 // smoothed, in nanoseconds
	onFreed   atomic.Pointer[func()]

	mu        sync.Mutex
	busy      bool
	queue     []*op
	gathering gathering
	outage    outage
	epoch     epochReading
}

// New returns a limiter whose state is in Redis.
func New(rdb redis.UniversalClient, spec Spec) *Limiter {
	l := newLimiter(redisStore{rdb}, spec)
	l.rdb, l.quick = rdb, newQuick(&l.spec)
	return l
}

// NewLocal returns a limiter whose state is in this process.
func NewLocal(spec Spec) *Limiter { return newLimiter(newLocalStore(), spec) }

func newLimiter(s store, spec Spec) *Limiter {
	l := &Limiter{
		spec: spec, store: s, stateKey: PolicyPrefix(spec.Name) + "state",
		worker: rand.Text()[:12], keyNames: spec.KeyNames(),
		gathering: gathering{enough: make(chan struct{}, 1)},
	}
	for _, limit := range spec.Limits {
		l.leased = l.leased || limit.Kind == KindSlots
	}
	l.setCalendar(time.Now())
	return l
}

func (l *Limiter) setCalendar(around time.Time) {
	header := l.spec.header(l.worker, around)
	l.header.Store(&header)
}

// Spec returns the policy. The caller must not change it.
func (l *Limiter) Spec() *Spec { return &l.spec }

// Leased reports whether calls hold slots, which they must give back.
func (l *Limiter) Leased() bool { return l.leased }

// OnFreed has f called whenever this limiter has given capacity back.
func (l *Limiter) OnFreed(f func()) { l.onFreed.Store(&f) }

func (l *Limiter) freed() {
	if f := l.onFreed.Load(); f != nil {
		(*f)()
	}
}

// newID returns a name that is unique in the fleet.
func (l *Limiter) newID() string { return l.worker + strconv.FormatInt(l.serial.Add(1), 36) }

// Shared reports whether the limiter's state is in Redis.
func (l *Limiter) Shared() bool { return l.rdb != nil }
