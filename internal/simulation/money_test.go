package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/timers"
	"github.com/sluice/sluice/internal/virtual"
	"github.com/sluice/sluice/throttle"
)

// A token costs one billionth. A call has 10 of input, may write 5,000, and writes under 100.
const (
	promptTokens, outputCap = 10, 5000
	reservation             = promptTokens + outputCap
)

var tokenPrice = throttle.Price{Input: 1e6, Output: 1e6}

func monthly(name, per string, amount throttle.Money) throttle.Limit {
	return throttle.Limit{Name: name, Per: per, Spend: throttle.Budget{Amount: amount, Period: throttle.Month}}
}

// pricedRequest returns a request with the tokens of a call, and a budget of its own that shows what it was charged.
func pricedRequest(r throttle.Request, id int) throttle.Request {
	r.Keys, r.Cost = maps.Clone(r.Keys), maps.Clone(r.Cost)
	r.Keys["call"], r.Cost["input_tokens"], r.Cost["output_tokens"] = strconv.Itoa(id), promptTokens, outputCap
	return r
}

func outputOf(id int) int64 { return 1 + int64(id)*37%99 }

func settleUsage(ctx context.Context, id int) {
	throttle.Settle(ctx, throttle.Cost{"input_tokens": promptTokens, "output_tokens": outputOf(id)})
}

// books reads a policy's money from Redis, past all faults. The policy's last two limits are the budgets "all" and "each".
type books struct {
	*fleet
	reader *line.Line
}

func newBooks(f *fleet) books {
	limiter, err := throttle.New(f.Redis.Client, f.policy)
	if err != nil {
		f.t.Fatal(err)
	}
	return books{f, line.Of(limiter)}
}

// budgets returns the levels of the shared budget, and of one call's.
func (b books) budgets(id int) (all, own script.Level) {
	status, err := b.reader.Status(b.t.Context(), limit.Request{Keys: map[string]string{"call": strconv.Itoa(id)}})
	if err != nil {
		b.t.Fatal(err)
	}
	return status.Levels[len(status.Levels)-2], status.Levels[len(status.Levels)-1]
}

func (b books) stored(key, field string) int64 {
	amount, _ := b.Redis.Client.HGet(b.t.Context(), key, field).Int64() // a missing one is 0
	return amount
}

func (b books) ledger() int64 { return b.stored(script.LinePrefix("api")+"spend", "total") }

func (b books) estimated() int64 {
	return b.stored(script.RecordsPrefix("api")+"ledger:"+limit.MonthOf(time.Now()), "estimated")
}

// balance checks what holds at every moment.
func (b books) balance() error {
	all, _ := b.budgets(0)
	if spent := all.Used - all.Reserved; spent != b.ledger() {
		return fmt.Errorf("money: at %v the budget has %d spent, and the ledger %d", b.Now(), spent, b.ledger())
	}
	prefix := script.RecordsPrefix("api")
	for _, id := range b.Redis.Client.HKeys(b.t.Context(), prefix+"calls").Val() {
		left := time.Until(time.UnixMicro(int64(b.Redis.Client.ZScore(b.t.Context(), prefix+"leases", id).Val())))
		if left <= 0 || left > timers.SlotLease {
			return fmt.Errorf("money: at %v the record %s has a lease of %v", b.Now(), id, left)
		}
	}
	return nil
}

// moneyUnderFaults is fleetWithFaults with prices and budgets.
func moneyUnderFaults(t *testing.T, world *virtual.World, seed uint64) error {
	s := newScenario(seed)
	s.lengthenSomeCalls(world)
	rates := s.policy.Limits
	s.policy.Limits = append(slices.Clone(rates), monthly("all", "", 1e9), monthly("each", "call", 1e9))
	s.policy.Prices = map[string]throttle.Price{"m": tokenPrice, "n": tokenPrice, stranger: tokenPrice}
	for _, w := range s.waiters {
		w.request = pricedRequest(w.request, w.id)
	}
	c := startChaos(startPlay(t, world, s))
	c.afterCall = func(ctx context.Context, w *waiter) { settleUsage(ctx, w.id) }
	b := newBooks(c.fleet)
	var unbalanced error
	watch := func(done func() bool) {
		for end := world.Now() + patience; !done() && unbalanced == nil && world.Now() < end; {
			world.RunFor(time.Second)
			unbalanced = b.balance()
		}
	}
	watch(c.allEnded)
	c.left = 0
	settledBy := max(c.healed(), world.Now()) + recovery
	watch(func() bool { return world.Now() > settledBy })
	left := c.finish()
	s.policy.Limits = rates
	return errors.Join(unbalanced, c.chargesAreRight(b), c.check(left))
}

// chargesAreRight compares what each waiter was charged with the calls that the API has had for it.
func (c *chaos) chargesAreRight(b books) error {
	for _, w := range c.waiters {
		// Only a process that has died leaves a call to be estimated. It may have had one admitted that it never made.
		var exact, least, most int64
		for _, made := range c.calls {
			if made.waiter == w && made.process.Killed() {
				least++
			} else if made.waiter == w {
				exact += promptTokens + outputOf(w.id)
			}
		}
		for _, i := range c.incidents {
			if i.killed && c.couldAdmit(i.process, w) {
				most += reservation
			}
		}
		all, own := b.budgets(w.id)
		if own.Used < exact+least || own.Used > exact+most || all.Reserved > 0 {
			return fmt.Errorf("money: %v is charged %d, want from %d to %d; %d is still reserved", w, own.Used, exact+least, exact+most, all.Reserved)
		}
	}
	return nil
}

// couldAdmit reports whether a process could have had a waiter's call admitted.
func (c *chaos) couldAdmit(process *virtual.Process, w *waiter) bool {
	if w.isCaller() {
		return process == c.callerProcesses[w.process]
	}
	return w.queue != unserved && strings.HasPrefix(process.Name, "worker")
}

func TestMoneyUnderFaults(t *testing.T) { game(moneyUnderFaults).playSeeds(t, 1) }

// moneyPlay is one worker with a slow call in flight. Its budget has room for only one reservation at a time.
type moneyPlay struct {
	books
	worker   *virtual.Process
	producer producer
	calls    int
}

const slowCall = 30 * time.Second

func playMoney(t *testing.T, test func(*testing.T, *moneyPlay)) {
	virtual.Play(t, 1, func(t *testing.T, world *virtual.World) {
		p := &moneyPlay{}
		f := &fleet{World: world, t: t, policy: throttle.Policy{
			Name: "api", Prices: map[string]throttle.Price{"m": tokenPrice},
			Limits: []throttle.Limit{monthly("all", "", reservation*3/2), monthly("each", "call", 1e9)},
		}}
		f.handle = func(ctx context.Context, a attempt) error {
			p.calls++
			err := a.sleep(ctx, slowCall)
			settleUsage(ctx, a.task)
			return err
		}
		p.books, p.producer = newBooks(f), f.newProducer()
		p.worker = p.addWorker()
		p.RunFor(0)
		p.send(0)
		p.RunFor(time.Second)
		test(t, p)
	})
}

func (p *moneyPlay) addWorker() *virtual.Process {
	return p.startWorker(0, workerSpec{handlers: 4, queues: []string{leaseQueue}})
}

func (p *moneyPlay) send(task int) {
	r := pricedRequest(throttle.Request{Keys: map[string]string{"model": "m"}, Cost: throttle.Cost{}}, task)
	p.producer.Go(func() { p.producer.enqueue(task, leaseQueue, "api", r) })
}

func (p *moneyPlay) holds(spent, estimated, reserved int64) {
	p.t.Helper()
	all, _ := p.budgets(0)
	if err := p.balance(); err != nil || p.ledger() != spent || p.estimated() != estimated || all.Reserved != reserved {
		p.t.Errorf("%d is spent, %d of that estimated and %d reserved, want %d, %d and %d (%v)",
			p.ledger(), p.estimated(), all.Reserved, spent, estimated, reserved, err)
	}
}

const firstEstimate = promptTokens + script.UsualAnswer

func TestDeadWorkersCallIsEstimatedAndHoldsNoRoom(t *testing.T) {
	playMoney(t, func(t *testing.T, p *moneyPlay) {
		p.worker.Kill()
		second := p.addWorker()
		p.RunFor(recovery)
		if p.calls != 2 {
			t.Fatalf("%d calls were made, want the task to have run again", p.calls)
		}
		p.holds(firstEstimate, firstEstimate, reservation)

		p.RunFor(slowCall)
		p.send(1)
		p.RunFor(time.Second)
		second.Kill()
		p.RunFor(recovery)
		exact := promptTokens + outputOf(0) // which is also the estimate, by the model's mean
		p.holds(firstEstimate+2*exact, firstEstimate+exact, 0)
	})
}

func TestCallInFlightHasItsReservationAgainAfterAnOutage(t *testing.T) {
	playMoney(t, func(_ *testing.T, p *moneyPlay) {
		p.Redis.Restart(2 * timers.SlotLease)
		p.RunFor(2*timers.SlotLease + 2*time.Second)
		p.holds(0, 0, reservation)
	})
}

func TestLateEndingReplacesTheEstimate(t *testing.T) {
	playMoney(t, func(_ *testing.T, p *moneyPlay) {
		p.worker.CutOff(5 * time.Minute)
		p.RunFor(time.Minute)
		p.holds(firstEstimate, firstEstimate, 0)
		p.RunFor(4*time.Minute + 2*time.Second)
		p.holds(promptTokens+outputOf(0), 0, 0)
	})
}

func TestCallIsChargedAlthoughRedisHasLostItsRecord(t *testing.T) {
	playMoney(t, func(t *testing.T, p *moneyPlay) {
		p.Redis.Client.Del(t.Context(), p.Redis.Client.Keys(t.Context(), "sluice:*").Val()...)
		p.RunFor(slowCall)
		p.holds(promptTokens+outputOf(0), 0, 0)
	})
}
