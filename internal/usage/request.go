package usage

import (
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/prompt"
)

// QuoteOf measures a request's JSON body.
func QuoteOf(body []byte) price.Quote {
	if len(body) == 0 {
		return price.Quote{}
	}
	size := prompt.Measure(body)
	return price.Quote{Tier: prompt.Tier(body), Input: size.Input, MostInput: prompt.MostInput(body), Cap: size.Cap, Answers: size.Answers}
}

// InRequest returns the amounts that a request's JSON body gives, or else their defaults.
// A call with no body has none of a unit that is read from the body.
func InRequest(units price.Units, body []byte) price.Amounts {
	amounts := price.Amounts{}
	for name, unit := range units {
		if amount, known := unitInRequest(unit, body); known {
			amounts[name] = amount
		}
	}
	return amounts
}

func unitInRequest(u price.Unit, body []byte) (amount price.Quantity, known bool) {
	switch {
	case len(body) == 0 && u.Request+u.LengthOf != "":
		return 0, true
	case u.Request != "":
		amount, known = quantityIn(prompt.Field(body, u.Request))
	case u.LengthOf != "":
		text := prompt.Field(body, u.LengthOf)
		amount, known = price.Whole(codePoints(text, 0)), text.Type != gjson.Null
	}
	if known {
		return amount, true
	}
	return u.Default, u.Default > 0
}

// deepestList is how deep lists of texts may nest. What is deeper counts as it is written.
const deepestList = 8

// codePoints is the length of a text, or of all the texts in a list.
func codePoints(text gjson.Result, depth int) (length int64) {
	if !text.IsArray() || depth == deepestList {
		return int64(utf8.RuneCountInString(text.String()))
	}
	text.ForEach(func(_, item gjson.Result) bool {
		length += codePoints(item, depth+1)
		return true
	})
	return length
}

// quantityIn reads a number that is not negative, or the sum of a list of them. A number may be in quotes.
func quantityIn(value gjson.Result) (sum price.Quantity, found bool) {
	for _, item := range value.Array() {
		if n, ok := price.ParseQuantity(item.String()); ok && n >= 0 {
			sum, found = min(sum+n, price.Whole(price.MaxWhole)), true
		}
	}
	return sum, found
}
