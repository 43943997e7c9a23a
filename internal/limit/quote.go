package limit

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/script"
)

const (
	// NoModel is the name under which a call that names no model is priced.
	NoModel = "none"
	// KeyTier names a request's service tier.
	KeyTier = "service_tier"
	// keyQuote has, as JSON, the quote of a request that was read from an HTTP call. No limit is kept for it.
	keyQuote = "@quote"
)

// ErrNoPrice is for a call under a budget whose cost cannot be known.
var ErrNoPrice = errors.New("sluice: no price")

// Model returns the model that a request names, under whichever key.
func (r Request) Model() string { return cmp.Or(r.Keys["model"], r.Keys[KeyQuota], r.Keys[KeyModel]) }

// PriceOf returns the price of a request's model, if it has one. Gemini's models may be priced by their full names.
func (s *Spec) PriceOf(r Request) (price.Price, bool) {
	p, known := s.Prices[cmp.Or(r.Model(), NoModel)]
	if !known {
		p, known = s.Prices["models/"+r.Model()]
	}
	return p, known
}

// IsQuoted reports whether a request has a quote that was read from its HTTP call.
func (r Request) IsQuoted() bool { return r.Keys[keyQuote] != "" }

// QuoteOf returns what a request says of its cost.
func (s *Spec) QuoteOf(r Request) (q price.Quote) {
	if r.IsQuoted() && json.Unmarshal([]byte(r.Keys[keyQuote]), &q) == nil {
		return q
	}
	q = price.Quote{Tier: r.Keys[KeyTier], Answers: 1, Stated: price.AmountsOf(r.Cost), ByHand: true}
	if p, known := s.PriceOf(r); known && p.Most(q) == r.Cost[UnitSpend] {
		delete(q.Stated, UnitSpend) // Prepare has added it
	}
	return q
}

// Quoted returns a request with a quote, and with the most that the call may cost if that is known.
func (s *Spec) Quoted(r Request, q price.Quote) Request {
	encoded, _ := json.Marshal(q) // it holds only numbers and strings
	r.Keys, r.Cost = maps.Clone(r.Keys), maps.Clone(r.Cost)
	r.Keys[keyQuote] = string(encoded)
	delete(r.Cost, UnitSpend)
	return s.withReservation(r, q)
}

// Unquoted returns a request with no quote.
func (r Request) Unquoted() Request {
	r.Keys = maps.Clone(r.Keys)
	delete(r.Keys, keyQuote)
	return r
}

// InTier returns a request whose call is priced in some service tier, whichever its body names.
func (s *Spec) InTier(r Request, tier string) Request {
	if !r.IsQuoted() {
		return r
	}
	q := s.QuoteOf(r)
	q.Tier = tier
	return s.Quoted(r, q)
}

// IsBodiless reports whether a request's quote says that its call has no body.
func (s *Spec) IsBodiless(r Request) bool { return r.IsQuoted() && s.QuoteOf(r).Answers == 0 }

// WithCounts returns a request whose limits count some amounts.
func (r Request) WithCounts(amounts price.Amounts) Request {
	if len(amounts) > 0 {
		r.Cost = merged(r.Cost, amounts.RoundedUp())
	}
	return r
}

// WithStated returns a request with amounts that replace what was read from its call, for limits and prices alike.
func (s *Spec) WithStated(r Request, stated price.Amounts) Request {
	r = r.WithCounts(stated)
	if len(stated) == 0 || !r.IsQuoted() {
		return r
	}
	q := s.QuoteOf(r)
	q.Stated = merged(q.Stated, stated)
	return s.Quoted(r, q)
}

// merged returns a new map with the entries of both. Those of the second win.
func merged[M ~map[string]V, V ~int64](first, second M) M {
	both := make(M, len(first)+len(second))
	maps.Copy(both, first)
	maps.Copy(both, second)
	return both
}

// withReservation adds to a request the most that it may cost. An amount of 0 is only for a call that is sure to be free.
func (s *Spec) withReservation(r Request, q price.Quote) Request {
	p, known := s.PriceOf(r)
	most := p.Most(q)
	if own, stated := q.Stated[UnitSpend]; stated {
		most = own.RoundedUp()
	} else if !known && needsPrice(q) || known && most == 0 && !p.IsFreeFor(q) {
		return r
	}
	r.Cost = merged(r.Cost, Cost{UnitSpend: most})
	return r
}

func needsPrice(q price.Quote) bool { return !q.Free && q.Answers > 0 }

// LacksPrice reports whether a call may cost money, and nothing says how much.
func (s *Spec) LacksPrice(r Request) bool {
	_, known := s.PriceOf(r)
	_, given := r.Cost[UnitSpend]
	return !known && !given
}

// priced adds to a request the most that it may cost, unless it has that already.
// A request that says nothing of its cost is left alone: its HTTP call will show it.
func (s *Spec) priced(r Request) (Request, error) {
	if _, given := r.Cost[UnitSpend]; given || !s.saysWhatItCosts(r) {
		return r, nil
	}
	switch {
	case !s.LacksPrice(r) || !s.HasBudget():
		return s.withReservation(r, s.QuoteOf(r)), nil
	case r.Model() == "":
		return r, fmt.Errorf("%w for a call that names no model, and %s has a budget: price such calls as the model %q", ErrNoPrice, s.Name, NoModel)
	}
	return r, fmt.Errorf("%w for the model %.100q, and %s has a budget: add it to the prices", ErrNoPrice, r.Model(), s.Name)
}

func (s *Spec) saysWhatItCosts(r Request) bool {
	for unit := range r.Cost {
		if price.IsTokens(unit) {
			return true
		}
	}
	return r.IsQuoted() || r.Model() != "" || len(s.Prices[NoModel].Each) > 0
}

// estimateParts returns what the script needs to estimate the cost of a call whose process has died.
// With none, the script charges what the call has reserved.
func (s *Spec) estimateParts(r Request) Cost {
	if s.ChargeReserved || r.Cost[UnitSpend] == 0 {
		return nil
	}
	p, known := s.PriceOf(r)
	q := s.QuoteOf(r)
	if _, stated := q.Stated[UnitSpend]; stated || !known {
		return nil
	}
	base, answer := p.Parts(q, script.UsualAnswer)
	return Cost{script.UnitBaseCost: min(base, MaxUnits), script.UnitAnswerCost: min(answer, MaxUnits)}
}

// Charge is what a call costs that has ended with some usage.
func (s *Spec) Charge(r Request, u price.Usage, meanAnswer int64) price.Charge {
	if settled, given := u.Amounts[UnitSpend]; given {
		return price.Charge{Amount: settled.RoundedUp()}
	}
	p, known := s.PriceOf(r)
	q := s.QuoteOf(r)
	if own, stated := q.Stated[UnitSpend]; stated && !u.Unbilled && (!known || !p.Counts(u)) {
		return price.Charge{Amount: own.RoundedUp()}
	}
	if !known && !u.Unbilled && !q.Free {
		return price.Charge{Amount: r.Cost[UnitSpend]}
	}
	charge := p.Charge(q, u, price.Terms{Units: s.Units, Reserved: r.Cost[UnitSpend], ChargeReserved: s.ChargeReserved, MeanAnswer: meanAnswer})
	charge.Amount = min(charge.Amount, MaxUnits)
	return charge
}
