package line_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
)

const ms = time.Millisecond

// fleet plays the workers' part, on a clock that the test moves.
type fleet struct {
	*testing.T
	*testredis.Frozen
	*line.Line
	*line.Puller
	served line.Served
	tasks  map[string]line.Task
	// ran has each admitted task, in order.
	ran []admission
}

type admission struct {
	id string
	at time.Time
	line.Turn
}

func withPolicy(t *testing.T, p throttle.Policy, test func(*fleet)) {
	testredis.OnBoth(t, func(t *testing.T, frozen *testredis.Frozen) {
		p.Name = "api"
		limiter, err := throttle.New(frozen.Client, p)
		f := &fleet{T: t, Frozen: frozen, Line: line.Of(limiter), tasks: map[string]line.Task{}}
		f.ok(err)
		f.Puller, f.served = f.NewPuller(), line.Served{Queues: map[string]int{"default": 0}}
		test(f)
	})
}

func withLimits(t *testing.T, limits []throttle.Limit, test func(*fleet)) {
	withPolicy(t, throttle.Policy{Limits: limits, NoLearning: true}, test)
}

func perSecond(n, burst int64) []throttle.Limit {
	return []throttle.Limit{{Name: "requests", Rate: throttle.PerSecond(n), Burst: burst}}
}

func (f *fleet) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// arrives has a worker take a new task.
func (f *fleet) arrives(id string, r limit.Request) line.Turn {
	f.tasks[id] = line.Task{Ref: line.TaskRef{Queue: "default", ID: id}, Type: "call", Request: r}
	return f.asks(id)
}

// flood has n tasks of a tenant arrive, named as in a1, a2.
func (f *fleet) flood(n int, r limit.Request) {
	for i := range n {
		f.arrives(r.Tenant+strconv.Itoa(i+1), r)
	}
}

func (f *fleet) asks(id string) line.Turn {
	f.Helper()
	turn, err := f.Ask(f.Context(), line.Newcomer{Task: f.tasks[id], HasRoom: true})
	f.ok(err)
	f.note(id, turn)
	return turn
}

func (f *fleet) note(id string, turn line.Turn) {
	if turn.Permit != nil {
		f.ran = append(f.ran, admission{id, f.Now().Add(turn.Probe.Wait), turn})
		f.Cleanup(func() { _ = turn.Permit.Done(f.Context()) })
	}
}

// joins has a producer put a task in line.
func (f *fleet) joins(id string, r limit.Request) {
	f.tasks[id] = line.Task{Ref: line.TaskRef{Queue: "default", ID: id}, Type: "call", Request: r}
	_, err := f.Join(f.tasks[id])
	f.ok(err)
}

// pulls has the worker pull once, and start what it gets.
func (f *fleet) pulls() line.Pulled {
	f.Helper()
	pulled, err := f.Pull(f.served, 32, 0)
	f.ok(err)
	for _, turn := range pulled.Turns {
		f.note(turn.Ref.ID, turn.Turn)
	}
	f.Confirm()
	return pulled
}

// serves pulls for a time, or until the line is empty. It returns the IDs of the admitted tasks.
func (f *fleet) serves(d time.Duration) string {
	f.Helper()
	before := len(f.ran)
	for end := f.Now().Add(d); f.Now().Before(end); {
		pulled := f.pulls()
		if pulled.Empty {
			break
		}
		f.Advance(max(pulled.Next, ms))
	}
	var ids []string
	for _, a := range f.ran[before:] {
		ids = append(ids, a.id)
	}
	return strings.Join(ids, " ")
}

func (f *fleet) servesInOrder(d time.Duration, want string) {
	f.Helper()
	if got := f.serves(d); got != want {
		f.Fatalf("served %q, want %q", got, want)
	}
}

func (f *fleet) admissionOf(id string) admission {
	f.Helper()
	i := slices.IndexFunc(f.ran, func(a admission) bool { return a.id == id })
	if i < 0 {
		f.Fatalf("%s was not admitted", id)
	}
	return f.ran[i]
}

func (f *fleet) gate() limit.Gate {
	f.Helper()
	status, err := f.Status(f.Context(), limit.Request{})
	f.ok(err)
	return status.Gates[0]
}

// leavesNothing checks that every key that is left will expire.
func (f *fleet) leavesNothing() {
	f.Helper()
	for _, key := range f.Client.Keys(f.Context(), "sluice:*").Val() {
		if f.Client.PTTL(f.Context(), key).Val() == -1 {
			f.Errorf("%s is left with no expiry", key)
		}
	}
}

var plain limit.Request

func of(tenant string) limit.Request { return limit.Request{Tenant: tenant} }

func tokens(n int64) limit.Request { return limit.Request{Cost: limit.Cost{"tokens": n}} }
