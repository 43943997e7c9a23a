package throttle

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/limit"
)

// Algorithm is the way in which a limit counts its rate.
type Algorithm string

// Keys for [Limit.Per] that need no entry in [Request.Keys].
const (
	// PerTenant gives each [Request.Tenant] the limit to itself.
	PerTenant = "tenant"
	// PerWorker gives each [Limiter] the limit to itself.
	PerWorker = "worker"
)

// Limit is one rule. It has a Rate, a Concurrency or a Spend.
type Limit struct {
	// Name identifies the limit in probes, metrics and Redis. It is required.
	Name string

	Rate Rate
	// Algorithm defaults to [TokenBucket].
	Algorithm Algorithm
	// Unit is the entry of a request's [Cost] that the limit counts, such as
	// "tokens". The default is "requests", of which a call is one.
	Unit string

	// Concurrency caps the calls in flight. A slot is leased: it is renewed
	// while its call runs, and is free within 10 s of its holder's death.
	Concurrency int64

	// Spend makes the limit a budget: a fixed window of money, at [Policy.Prices].
	// Calls in flight cannot pass it together, since each reserves the most that it may cost.
	Spend Budget

	// FailWhenSpent has a request that finds no room fail at once with a [*SpentError].
	// It still waits for calls in flight that may give enough back.
	FailWhenSpent bool

	// Per gives each value of a key its own allowance: [PerTenant], [PerWorker],
	// or a name in [Request.Keys]. Requests that lack the key share one.
	// Up to four keys can be joined by commas, as in "tenant,base".
	Per string
	// Route has the limit count only the calls of a route, or of several joined by commas.
	// A call's route is its key "route", which package upstream reads from its path.
	Route string
	// Values gives up to 1,000 values of the key other numbers than the rest. A value of several
	// keys is written like "acme,app1", and "acme" stands for all that begin so.
	// [Limiter.Override] has no such bound.
	Values map[string]Quota

	// Burst is the most that a token bucket holds. It defaults to one second's
	// worth, at least 1; with a Unit or Stepped, to the whole period's amount.
	Burst int64
	// Initial is a new token bucket's level, if it should not start full. The
	// bucket counts as new again after a day of standing full.
	Initial *int64
	// Stepped refills a token bucket all at once, at the end of each period.
	Stepped bool
	// WarmUp starts a token bucket at a third of its rate with no burst, and
	// brings it to the full numbers over this much use. Idle time cools it again.
	WarmUp time.Duration

	// Location is the time zone of a fixed window or a budget. The default is UTC.
	Location *time.Location

	// Queue is how many units may wait in a leaky bucket before callers get
	// [ErrQueueFull]. The default is 10,000 requests, or for another unit a
	// hundred periods' worth.
	Queue int64
}

// Quota is the numbers of a limit that can differ by value, or change while
// running. A field that is zero keeps what the limit has; but a burst that was
// left to its default follows a new rate.
type Quota struct {
	Rate        Rate
	Burst       int64
	Concurrency int64
	Spend       Budget
}

const maxValues = 1000

// algorithm is what differs between kinds of limit.
type algorithm struct {
	// options names the fields of a Limit that only this algorithm takes.
	options []string
	// compile sets the kind of limit and its parameter.
	compile func(l Limit, out *limit.Limit) *PolicyError
}

var algorithms = map[Algorithm]algorithm{
	TokenBucket:   tokenBucket,
	SlidingWindow: slidingWindow,
	FixedWindow:   fixedWindow,
	LeakyBucket:   leakyBucket,
}

func (l Limit) compile() (limit.Limit, *PolicyError) {
	out := limit.Limit{Name: l.Name, Unit: cmp.Or(l.Unit, limit.UnitRequests), Per: l.Per, OwnBurst: l.Burst != 0, FailWhenSpent: l.FailWhenSpent}
	out.Routes = limit.KeysOf(l.Route)
	if err := l.checkNames(); err != nil {
		return out, err
	}
	kind, a, err := l.algorithm()
	if err == nil {
		err = l.checkOptions(kind, a)
	}
	if err == nil {
		err = a.compile(l, &out)
	}
	if err == nil {
		out.Quota, err = resolve(&out, Quota{l.Rate, l.Burst, l.Concurrency, l.Spend})
	}
	if err != nil {
		return out, err
	}
	if l.Initial != nil && (*l.Initial < 0 || *l.Initial > out.Burst) {
		return out, invalid("initial", fmt.Sprintf("must be between 0 and the burst, %d", out.Burst))
	}
	return out, l.compileValues(&out)
}

func (l Limit) checkNames() *PolicyError {
	switch {
	case !limit.ValidName(l.Name):
		return invalid("name", limit.NameRule)
	case l.Unit != "" && !limit.ValidName(l.Unit):
		return invalid("unit", limit.NameRule)
	case l.Per != "" && checkKeys(l.Per) != "":
		return invalid("per", checkKeys(l.Per))
	case l.Route != "" && !areNames(l.Route):
		return invalid("route", limit.NameRule)
	case l.Route != "" && l.Per == PerWorker:
		return invalid("route", "cannot go with per: worker")
	}
	return nil
}

func (l Limit) algorithm() (string, algorithm, *PolicyError) {
	if l.Spend != (Budget{}) {
		return "spend", budget, nil
	}
	if l.Concurrency != 0 {
		return "concurrency", concurrency, nil
	}
	name := cmp.Or(l.Algorithm, TokenBucket)
	a, known := algorithms[name]
	switch {
	case !known:
		return "", a, invalid("algorithm", fmt.Sprintf("%.40q is not token-bucket, sliding-window, fixed-window or leaky-bucket", name))
	case l.Rate == Rate{}:
		return "", a, invalid("rate", "a limit needs a rate or a concurrency, or a spend")
	}
	return string(name), a, nil
}

func (l Limit) checkOptions(kind string, a algorithm) *PolicyError {
	counted := l.Concurrency != 0 || l.Spend != Budget{}
	for _, option := range []struct {
		name string
		set  bool
	}{
		{"burst", l.Burst != 0}, {"initial", l.Initial != nil}, {"stepped", l.Stepped}, {"warm_up", l.WarmUp != 0},
		{"timezone", l.Location != nil}, {"queue", l.Queue != 0}, {"concurrency", l.Concurrency != 0 && l.Spend != Budget{}},
		{"rate", counted && l.Rate != Rate{}}, {"algorithm", counted && l.Algorithm != ""}, {"unit", counted && l.Unit != ""},
	} {
		if option.set && !slices.Contains(a.options, option.name) {
			return invalid(option.name, "does not apply to a "+kind+" limit")
		}
	}
	return nil
}

func (l Limit) compileValues(out *limit.Limit) *PolicyError {
	switch {
	case len(l.Values) == 0:
		return nil
	case l.Per == "" || l.Per == PerWorker:
		return invalid("values", "needs a key to tell values apart, such as per: tenant")
	case len(l.Values) > maxValues:
		return invalid("values", fmt.Sprintf("has %d entries; the most is %d, and more can be set while running", len(l.Values), maxValues))
	}
	out.Values = make(map[string]limit.Quota, len(l.Values))
	for value, q := range l.Values {
		own, err := resolve(out, q)
		if err == nil && value == "" {
			err = invalid("value", "must not be empty")
		}
		if err == nil && limit.PartsOf(l.Per, value) == nil {
			err = invalid("value", partsRule(l.Per))
		}
		if err != nil {
			return invalid("values", fmt.Sprintf("%.60q: %s: %s", value, err.Field, err.Reason))
		}
		out.Values[limit.NormalValue(l.Per, value)] = limit.Quota{
			Amount: cmp.Or(own.Amount, out.Amount), Period: cmp.Or(own.Period, out.Period), Burst: cmp.Or(own.Burst, out.Burst),
		}
	}
	return nil
}

// resolve checks numbers for a limit and fills in what follows from them. What
// it leaves at zero is to stay as it is.
func resolve(l *limit.Limit, q Quota) (limit.Quota, *PolicyError) {
	switch {
	case l.Unit == limit.UnitSpend:
		return resolveBudget(l, q)
	case q.Spend != Budget{}:
		return limit.Quota{}, invalid("spend", "applies only to a budget")
	case l.Kind == limit.KindSlots:
		return resolveConcurrency(q)
	}
	out := limit.Quota{Amount: q.Rate.N, Period: q.Rate.Period.Truncate(time.Microsecond), Burst: q.Burst}
	bucket := l.Kind == limit.KindBucket || l.Kind == limit.KindStepped || l.Kind == limit.KindWarmUp
	switch {
	case q.Concurrency != 0:
		return out, invalid("concurrency", "does not apply to a limit with a rate")
	case q.Burst != 0 && !bucket:
		return out, invalid("burst", "applies only to a token bucket")
	case q.Burst < 0 || q.Burst > limit.MaxUnits:
		return out, invalid("burst", fmt.Sprintf("must be between 1 and %d", int64(limit.MaxUnits)))
	case q.Rate == Rate{} && q.Burst != 0:
		return out, nil
	case q.Rate.problem() != "":
		return out, invalid("rate", q.Rate.problem())
	case l.Kind == limit.KindFixed && l.Period != 0 && out.Period != l.Period:
		return out, invalid("rate", "a fixed window keeps its period: write it like "+Rate{q.Rate.N, l.Period}.String())
	case l.Kind == limit.KindLeaky:
		out.Burst = 1
	case !bucket:
		out.Burst = q.Rate.N
	case q.Burst == 0 && !l.OwnBurst:
		out.Burst = defaultBurst(l, q.Rate)
	}
	return out, nil
}
