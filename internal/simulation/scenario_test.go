package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice/sluice/throttle"
)

const ms = time.Millisecond

// waiter is a task or a caller, and what became of it. Times count from the start of the run.
type waiter struct {
	id int
	// queue is a task's, and "" for a caller, which waits in a process.
	queue   string
	process int
	// plain is set for a task that comes to a worker first, not straight into the line.
	plain          bool
	request        throttle.Request
	arrives, takes time.Duration
	// givesUp is when a caller's context ends, or 0.
	givesUp time.Duration

	// place counts from 1 the waiters in the order that they reached the line, and joined is when it did.
	place  int
	joined time.Duration
	// cancelled is the time for which a caller had been booked when it gave up, or 0.
	cancelled time.Duration
	// returned is set once a caller has had its answer, or has given up.
	returned bool
	// starts counts its calls. pulled is when it was given a handler, which is that of worker.
	starts                 int
	worker                 int
	pulled, started, ended time.Duration
}

func (w *waiter) String() string {
	return fmt.Sprintf("#%d(%q/%d %s %v p%d %v, joined %v, started %v)", w.id, w.queue, w.process,
		w.request.Tenant, w.request.Keys, w.request.Priority, w.request.Cost, w.joined, w.started)
}

func (w *waiter) isCaller() bool { return w.queue == "" }

// policyName is the policy that a task's producer names, if it names one.
func (w *waiter) policyName(policy throttle.Policy) string {
	if w.plain {
		return ""
	}
	return policy.Name
}

// callerProcesses is how many processes have callers.
const callerProcesses = 2

// scenario is the work of one seed.
type scenario struct {
	policy  throttle.Policy
	workers []workerSpec
	waiters []*waiter
	// meddles is when a stranger's limit is changed, and a call is booked far ahead and cancelled.
	meddles []time.Duration
}

// stranger is a tenant with no waiters, and unserved a queue with no worker.
const stranger, unserved = "stranger", "unserved"

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func randomLimit(random *rand.Rand, name string) throttle.Limit {
	l := throttle.Limit{Name: name, Per: pick(random, "", "", "tenant", "model")}
	if random.IntN(5) == 0 {
		l.Concurrency = 1 + random.Int64N(4)
		return l
	}
	l.Rate = throttle.Rate{N: 4 + random.Int64N(16), Period: pick(random, 500*ms, time.Second, 2*time.Second)}
	most := int64(1)
	if random.IntN(2) == 0 {
		l.Unit, most = "tokens", maxTokens
		l.Rate.N = max(l.Rate.N*3, most)
	}
	switch random.IntN(8) {
	case 0:
		l.Algorithm = throttle.SlidingWindow
	case 1:
		l.Algorithm = throttle.FixedWindow
	case 2:
		l.Algorithm = throttle.LeakyBucket
	case 3:
		l.Stepped = true
	case 4:
		l.WarmUp, l.Burst = time.Second, most
	default:
		l.Burst = most * (1 + random.Int64N(3))
	}
	return l
}

const maxTokens = 12

func newScenario(seed uint64) *scenario {
	random := rand.New(rand.NewPCG(seed, 10))
	s := &scenario{policy: throttle.Policy{Name: "api", NoLearning: true, CooldownPer: "tenant"}}
	for i := range 1 + random.IntN(3) {
		s.policy.Limits = append(s.policy.Limits, randomLimit(random, fmt.Sprint("limit", i)))
	}
	// This one never binds. It splits a tenant's waiters into many lanes.
	s.policy.Limits = append(s.policy.Limits, throttle.Limit{Name: "user", Per: "user", Rate: throttle.PerSecond(10_000)})

	queues := []string{"a", "b"}[:1+random.IntN(2)]
	for i, queue := range append(slices.Clone(queues), queues[:random.IntN(2)]...) {
		s.workers = append(s.workers, workerSpec{pick(random, 1, 3, 50, 50), []string{queue}})
		if i > 0 && random.IntN(3) == 0 {
			s.workers[i].queues = queues
		}
	}
	if random.IntN(3) == 0 {
		queues = append(queues, unserved)
	}
	if random.IntN(3) > 0 {
		queues = append(queues, "")
	}
	for range 2 + random.IntN(3) {
		s.addBurst(random, pick(random, queues...))
	}
	slices.SortStableFunc(s.waiters, func(a, b *waiter) int { return int(a.arrives - b.arrives) })
	for range random.IntN(3) {
		s.meddles = append(s.meddles, time.Duration(random.IntN(3000))*ms)
	}
	return s
}

// addBurst adds waiters of one tenant, which come at about the same time.
func (s *scenario) addBurst(random *rand.Rand, queue string) {
	like := waiter{
		queue: queue, process: random.IntN(callerProcesses), plain: queue != unserved && random.IntN(3) == 0,
		arrives: time.Duration(random.IntN(3)*random.IntN(700)) * ms, takes: pick(random, 0, 30*ms, 400*ms),
		request: throttle.Request{Tenant: pick(random, "x", "y", "z"), Priority: pick(random, 0, 0, 0, 5)},
	}
	models, tokens, ownUsers := pick(random, []string{"m"}, []string{"n"}, []string{"m", "n"}), pick[int64](random, 1, 3, maxTokens), random.IntN(3) == 0
	for range 4 + random.IntN(12) {
		like.arrives += time.Duration(1+random.IntN(9000)) * time.Microsecond
		w := like
		w.id, w.request.Cost = len(s.waiters), throttle.Cost{"tokens": tokens}
		w.request.Keys = map[string]string{"model": pick(random, models...)}
		if ownUsers {
			w.request.Keys["user"] = fmt.Sprint(w.id)
		}
		if queue == "" && random.IntN(4) == 0 {
			w.givesUp = w.arrives + time.Duration(1+random.IntN(1500))*ms
		}
		s.waiters = append(s.waiters, &w)
	}
}

func (s *scenario) waiter(id int) *waiter {
	return s.waiters[slices.IndexFunc(s.waiters, func(w *waiter) bool { return w.id == id })]
}

// serves reports whether a worker can run a waiter.
func (k workerSpec) serves(w *waiter) bool { return slices.Contains(k.queues, w.queue) }
