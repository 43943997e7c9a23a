package price_test

import (
	"encoding/json"
	"testing"

	"github.com/sluice/sluice/internal/price"
)

// An input token costs 1, an output token 10 and a second 1,000.
var rates = price.Price{Input: 1e6, Cached: 1e6, CacheWrite: 1e6, Output: 10e6, MaxOutput: 500, Each: map[string]int64{"seconds": 1000}}

func whole(unit string, n int64) price.Amounts { return price.Amounts{unit: price.Whole(n)} }

func TestCharge(t *testing.T) {
	chat := price.Quote{Input: 5, MostInput: 40, Answers: 1}
	stating := func(amounts price.Amounts) price.Quote {
		return price.Quote{Input: 5, MostInput: 40, Answers: 1, Stated: amounts}
	}
	bothKinds := price.AmountsOf(map[string]int64{price.UnitInput: 7, price.UnitOutput: 2})
	for name, c := range map[string]struct {
		quote price.Quote
		usage price.Usage
		mean  int64
		want  price.Charge
	}{
		"usage":                            {chat, price.Usage{Amounts: bothKinds}, 90, price.Charge{Amount: 27}},
		"usage over what was stated":       {stating(whole(price.UnitOutput, 1)), price.Usage{Amounts: bothKinds}, 90, price.Charge{Amount: 27}},
		"stated tokens and no usage":       {stating(bothKinds), price.Usage{}, 90, price.Charge{Amount: 27}},
		"a fraction":                       {stating(price.Amounts{"seconds": price.FromFloat(0.25)}), price.Usage{Amounts: bothKinds}, 90, price.Charge{Amount: 277}},
		"a whole answer":                   {chat, price.Usage{Answer: 3, SawEnd: true}, 90, price.Charge{Amount: 35, Estimated: true}},
		"a cut before the mean":            {chat, price.Usage{Answer: 3}, 90, price.Charge{Amount: 905, Estimated: true}},
		"a cut after the mean":             {chat, price.Usage{Answer: 200}, 90, price.Charge{Amount: 2005, Estimated: true}},
		"a mean over the reservation":      {chat, price.Usage{}, 1000, price.Charge{Amount: 5040, Estimated: true}},
		"reported input over all reserved": {chat, price.Usage{Amounts: whole(price.UnitInput, 9000), Partial: true}, 90, price.Charge{Amount: 9000, Estimated: true}},
		"a refusal":                        {stating(whole("seconds", 8)), price.Usage{Unbilled: true}, 90, price.Charge{}},
	} {
		if got := rates.Charge(c.quote, c.usage, price.Terms{Reserved: rates.Most(c.quote), MeanAnswer: c.mean}); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestCallThatReservesNothingIsNotAlwaysFree(t *testing.T) {
	bySeconds := price.Price{Each: map[string]int64{"seconds": 1000}}
	if unknown := (price.Quote{Answers: 1}); bySeconds.Most(unknown) != 0 || bySeconds.IsFreeFor(unknown) {
		t.Error("a call whose seconds only its reply gives is taken to be free")
	}
	noTokens := price.AmountsOf(map[string]int64{price.UnitInput: 0, price.UnitOutput: 0, "seconds": 0})
	if rates.IsFreeFor(price.Quote{Answers: 1, Stated: noTokens}) {
		t.Error("so is one that claims to use no tokens")
	}
	if !bySeconds.IsFreeFor(price.Quote{}) || !(price.Price{}).IsFreeFor(price.Quote{Answers: 1, ByHand: true}) {
		t.Error("a call with no body, or to a free model, is not")
	}
}

func TestAmountsAsJSON(t *testing.T) {
	var amounts price.Amounts
	if err := json.Unmarshal([]byte(`{"a":999999999999,"b":"2.5","c":0.000001}`), &amounts); err != nil {
		t.Fatal(err)
	}
	if text, _ := json.Marshal(amounts); string(text) != `{"a":999999999999,"b":2.5,"c":0.000001}` || amounts.RoundedUp()["b"] != 3 {
		t.Errorf("got %s", text)
	}
	for _, bad := range []string{`"many"`, `"NaN"`, `true`, `[1]`} {
		if json.Unmarshal([]byte(bad), new(price.Quantity)) == nil {
			t.Errorf("%s was accepted", bad)
		}
	}
}
