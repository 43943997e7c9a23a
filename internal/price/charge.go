package price

import (
	"cmp"
	"maps"
)

// Usage is what is known of a call that has ended.
type Usage struct {
	// Unbilled is set if the API surely has not carried the call out.
	Unbilled bool
	// Amounts has what the reply or the caller says was used. Partial is set if more tokens may have followed those.
	Amounts Amounts
	Partial bool
	// Tier is the service tier that the reply names.
	Tier string
	// Answer estimates the tokens of as much of the answer as was seen. SawEnd is set if that was all of it.
	Answer int64
	SawEnd bool
}

// Terms is what a charge depends on besides the call.
type Terms struct {
	Units Units
	// Reserved is what the call has reserved, which bounds an estimate. With ChargeReserved it is the estimate.
	Reserved       int64
	ChargeReserved bool
	// MeanAnswer is the output tokens of the model's recent answers.
	MeanAnswer int64
}

// Charge is what a call costs.
type Charge struct {
	Amount int64
	// Estimated is set if some of the call's usage is not known.
	Estimated bool
	// Tier is the service tier that the call is charged in.
	Tier string
}

// Charge works out what a call costs. docs/budgets.md has the rules as a table.
func (p Price) Charge(q Quote, u Usage, terms Terms) Charge {
	// A look-alike of the provider's may bill a route that the provider does not, and then reports its usage.
	if u.Unbilled || q.Free && !p.Counts(u) {
		return Charge{}
	}
	amounts, tier := Amounts{}, cmp.Or(u.Tier, q.Tier)
	maps.Copy(amounts, q.Stated)
	maps.Copy(amounts, u.Amounts)
	used, known := p.counted(u.Amounts)
	if !known || u.Partial {
		used, known = p.unreported(q, u, terms)
	}
	for unit := range p.Each {
		known = known && !terms.awaits(u, unit)
	}
	amount := p.of(used, amounts, tier)
	if known {
		return Charge{Amount: amount, Tier: tier}
	}
	if terms.ChargeReserved || amount > terms.Reserved {
		amount = terms.Reserved
	}
	// What the API has reported so far is owed, whatever was reserved.
	reported, _ := p.counted(u.Amounts)
	return Charge{Amount: max(amount, p.of(reported, u.Amounts, tier)), Estimated: true, Tier: tier}
}

// awaits reports whether a unit should have been settled from the reply, and was not.
func (t Terms) awaits(u Usage, unit string) bool {
	_, settled := u.Amounts[unit]
	return t.Units[unit].Reply != "" && !settled
}

// Counts reports whether a usage has all the tokens that the price needs.
func (p Price) Counts(u Usage) bool {
	_, complete := p.counted(u.Amounts)
	return complete && !u.Partial
}

// counted sorts reported tokens by their prices. complete is false if the input or the output is missing.
func (p Price) counted(reported Amounts) (t tokens, complete bool) {
	input, hasInput := reported.count(UnitInput)
	output, hasOutput := reported.count(UnitOutput)
	total, hasTotal := reported.count(UnitTokens)
	if !hasInput && hasTotal {
		return tokens{unknown: total}, true
	}
	cached, _ := reported.count(UnitCached)
	written, _ := reported.count(UnitCacheWrite)
	readBeside, _ := reported.count(UnitCacheRead)
	cached = min(cached, input)
	written = min(written, input-cached)
	// Some providers count reasoning in the total alone.
	t = tokens{input: input - cached - written, cached: cached + readBeside, cacheWrite: written, output: max(output, total-input)}
	return t, hasInput && (hasOutput || hasTotal || p.Output == 0)
}

// unreported returns the tokens of a call whose reply has not given them all. known is set
// if they are no guess, because the request has stated them or they cost nothing.
func (p Price) unreported(q Quote, u Usage, terms Terms) (t tokens, known bool) {
	isFact := func(unit string) bool {
		_, stated := q.Stated[unit]
		return stated && !q.ByHand && !terms.awaits(u, unit)
	}
	if total, only := q.statedTotal(); only {
		return total, isFact(UnitTokens) || !p.ByTokens()
	}
	t, _ = p.counted(u.Amounts)
	if _, reported := u.Amounts[UnitInput]; !reported {
		t.input, t.unknown = q.Prompt(), 0
	}
	most, capped := q.MostOutput()
	_, statesOutput := q.Stated[UnitOutput]
	_, reportsOutput := u.Amounts[UnitOutput]
	switch {
	case reportsOutput && !u.Partial:
	case statesOutput:
		t.output = most
	case u.SawEnd:
		t.output = max(t.output, u.Answer)
	default:
		t.output = max(t.output, u.Answer, terms.MeanAnswer*q.Answers)
	}
	if capped {
		t.output = min(t.output, most)
	}
	hasBody := q.Answers > 0
	return t, !hasBody || (isFact(UnitInput) || p.dearestInput() == 0) && (isFact(UnitOutput) || p.Output == 0)
}
