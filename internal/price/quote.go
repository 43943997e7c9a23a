package price

// Quote is what a request says of its cost, before it is sent.
type Quote struct {
	// Free is set for a call that the provider does not bill.
	Free bool   `json:"free,omitempty"`
	Tier string `json:"tier,omitempty"`
	// Input is an estimate of the prompt's tokens, and MostInput the most that they can be.
	Input     int64 `json:"input,omitempty"`
	MostInput int64 `json:"most_input,omitempty"`
	// Cap is the most output of one answer, or 0 if the request names none. Answers is 0 for a call with no body.
	Cap     int64 `json:"cap,omitempty"`
	Answers int64 `json:"answers,omitempty"`
	// Stated has the amounts that the request or its own cost gives. Tokens among them replace the figures above.
	Stated Amounts `json:"stated,omitempty"`
	// ByHand is set where a Go caller has given only a cost. Its output is then a cap, and not what the call will use.
	ByHand bool `json:"-"`
}

// statedTotal returns the tokens of a quote that states them in all, and not by kind.
func (q Quote) statedTotal() (tokens, bool) {
	total, hasTotal := q.Stated.count(UnitTokens)
	_, hasInput := q.Stated[UnitInput]
	return tokens{unknown: total}, hasTotal && !hasInput
}

// input is the prompt's tokens as stated, or else as measured.
func (q Quote) input(measured int64) int64 {
	if stated, given := q.Stated.count(UnitInput); given {
		return stated
	}
	return measured
}

// Prompt is the likely input.
func (q Quote) Prompt() int64 { return q.input(q.Input) }

// MostOutput is the output that the request allows. capped is false if it allows any.
func (q Quote) MostOutput() (output int64, capped bool) {
	if stated, given := q.Stated.count(UnitOutput); given {
		return stated, true
	}
	return q.Cap * q.Answers, q.Cap > 0 || q.Answers == 0
}

// atFullOutput is what a call costs with some input, if it writes all that it may.
func (p Price) atFullOutput(q Quote, t tokens) int64 {
	if q.Free {
		return 0
	}
	output, capped := q.MostOutput()
	t.output = output
	if !capped {
		t.output = p.MaxOutput * q.Answers
	}
	if total, only := q.statedTotal(); only {
		t = total
	}
	return p.of(t, q.Stated, q.Tier)
}

// Most is the most that a call can cost, which it reserves.
func (p Price) Most(q Quote) int64 { return p.atFullOutput(q, tokens{anyInput: q.input(q.MostInput)}) }

// Planned is Most with the prompt at its estimate.
func (p Price) Planned(q Quote) int64 { return p.atFullOutput(q, tokens{input: q.Prompt()}) }

// IsFreeFor reports whether a call is sure to cost nothing. A call that reserves
// nothing may still cost something, if only its reply will give its amounts.
func (p Price) IsFreeFor(q Quote) bool {
	if q.Free || p.IsFree() {
		return true
	}
	usesTokens := q.Answers > 0 && p.ByTokens()
	return !usesTokens && !p.LacksAmounts(q) && !q.ByHand && p.Most(q) == 0
}

// LacksAmounts reports whether a call with a body has a price for some unit that its request does not give.
func (p Price) LacksAmounts(q Quote) bool {
	for unit := range p.Each {
		if _, stated := q.Stated[unit]; !stated && unit != unitRequests && q.Answers > 0 && !q.Free {
			return true
		}
	}
	return false
}

// Parts splits the estimate of a call of which nothing will be heard. base is what
// the call costs apart from its answer, and answer what an answer of so many tokens adds.
func (p Price) Parts(q Quote, answerTokens int64) (base, answer int64) {
	_, statesOutput := q.Stated[UnitOutput]
	if _, only := q.statedTotal(); only || statesOutput && !q.ByHand {
		return p.Planned(q), 0
	}
	base = p.of(tokens{input: q.Prompt()}, q.Stated, q.Tier)
	return base, p.of(tokens{input: q.Prompt(), output: answerTokens * q.Answers}, q.Stated, q.Tier) - base
}
