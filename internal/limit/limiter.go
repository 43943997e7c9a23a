// Package limit is a policy's limits: their description, the admission of a
// call, its permit and slots, and the stand-in while Redis is away. It knows
// nothing of the line.
package limit

import (
	"crypto/rand"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/recent"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/internal/script"
)

const (
	// prefixCachedFor is how long Anthropic keeps a prompt in its cache, at the least.
	prefixCachedFor   = 5 * time.Minute
	maxCachedPrefixes = 100_000
)

// Limiter runs one policy for one worker. It is safe for concurrent use.
type Limiter struct {
	// CachedPrefixes has the starts of prompts that the API has lately cached, by their IDs.
	CachedPrefixes recent.Map[bool]

	spec     Spec
	runner   *script.Runner
	sched    sched.Scheduler
	worker   string
	keyNames []string
	leased   bool
	// keepsRecords is set if each call has a record in Redis, which its ending must close.
	keepsRecords bool
	// standsInFor is set for a stand-in. It is the limiter whose Redis is away.
	standsInFor *Limiter
	// sizes has each member's weight in the choice for an affinity.
	sizes map[string]float64

	serial      atomic.Int64
	hasReporter atomic.Bool
	// credentialMarks has the mark of each member's credential, or with no pool that of "".
	credentialMarks atomic.Pointer[map[string]string]
	disowned        atomic.Pointer[string]
	// reported has the units that replies have told of, beyond those that are always counted.
	reported sync.Map
	// queued has, by the API's ID, each permit that has not ended and whose call the API has only queued.
	queued    sync.Map
	accounts  accounts
	successes successes
	meter     meter
	outbox    outbox
	onFreed   atomic.Pointer[[]func()]

	mu          sync.Mutex
	outage      outage
	credentials map[string]credentials
	notices     map[string]bool
}

// New returns a limiter whose state is in Redis or, with a nil client, in this process.
func New(rdb redis.UniversalClient, spec Spec) *Limiter {
	l := &Limiter{
		spec: spec, sched: sched.Of(rdb), worker: rand.Text()[:12],
		keyNames: append(spec.KeyNames(), KeyQuota, KeyModel, KeyRoute), keepsRecords: spec.keepsRecords(),
	}
	for _, limit := range spec.Limits {
		l.leased = l.leased || limit.Kind == KindSlots
	}
	l.sizes, l.credentials, l.notices = spec.sizes(), map[string]credentials{}, map[string]bool{}
	l.CachedPrefixes.Lasts, l.CachedPrefixes.Most = prefixCachedFor/2, maxCachedPrefixes
	l.accounts.byTenant.Lasts, l.accounts.byTenant.Most = accountToldFor, maxAccounts
	l.accounts.shared.Lasts, l.accounts.shared.Most = accountToldFor, maxAccounts
	l.onFreed.Store(new([]func(){}))
	l.credentialMarks.Store(&map[string]string{})
	l.runner = script.New(rdb, script.Options{
		Policy: spec.Name, Members: len(spec.Pool), Quick: spec.quick(), HasStandIn: spec.Outage != OutageHold, Piggyback: l.piggyback,
		Header: func(around time.Time) []string { return l.spec.header(l.worker, l.allCredentials(), around) },
	})
	return l
}

// Spec returns the policy. The caller must not change it.
func (l *Limiter) Spec() *Spec { return &l.spec }

// Runner returns what runs the policy's script.
func (l *Limiter) Runner() *script.Runner { return l.runner }

// Scheduler returns the scheduler of the limiter's process.
func (l *Limiter) Scheduler() sched.Scheduler { return l.sched }

// Leased reports whether calls hold slots, which they must give back.
func (l *Limiter) Leased() bool { return l.leased }

// KeepsRecords reports whether calls have records in Redis.
func (l *Limiter) KeepsRecords() bool { return l.keepsRecords }

// OnFreed has f called whenever this limiter has given capacity back.
func (l *Limiter) OnFreed(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onFreed.Store(new(append([]func(){f}, *l.onFreed.Load()...)))
}

// Freed says that the limits may have more room than they had.
func (l *Limiter) Freed() {
	for _, f := range *l.onFreed.Load() {
		f()
	}
}

// NewID returns a name that is unique in the fleet.
func (l *Limiter) NewID() string { return l.worker + strconv.FormatInt(l.serial.Add(1), 36) }

// piggyback tells Redis what is not worth a run of its own, or could not be told before.
func (l *Limiter) piggyback() (calls []*script.Call, failed func()) {
	for _, passed := range l.successes.take() {
		calls = append(calls, script.Passed.Piggyback(passed))
	}
	if old := l.disowned.Swap(nil); old != nil {
		calls = append(calls, script.Disown.Piggyback(script.DisownRequest{Credential: *old}))
	}
	if unseen := l.takeUnseen(); unseen != nil {
		calls = append(calls, script.Drain.Piggyback(script.DrainRequest{Cost: EncodeCost(unseen), MaxWindow: Forever}))
		failed = func() { l.noteUnseen(unseen) }
	}
	return calls, failed
}
