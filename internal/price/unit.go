package price

import (
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/prompt"
)

// Unit says how a call's amount of one unit is read. The paths are GJSON's.
type Unit struct {
	Request  string   `json:"request,omitempty"`
	LengthOf string   `json:"length_of,omitempty"`
	Reply    string   `json:"reply,omitempty"`
	Default  Quantity `json:"default,omitempty"`
}

// Units has the units of a policy by their names.
type Units map[string]Unit

// InRequest returns the amounts that a request's JSON body gives, or else their defaults.
// A call with no body has none of a unit that is read from the body.
func (units Units) InRequest(body []byte) Amounts {
	amounts := Amounts{}
	for name, unit := range units {
		if amount, known := unit.inRequest(body); known {
			amounts[name] = amount
		}
	}
	return amounts
}

func (u Unit) inRequest(body []byte) (amount Quantity, known bool) {
	switch {
	case len(body) == 0 && u.Request+u.LengthOf != "":
		return 0, true
	case u.Request != "":
		amount, known = QuantityIn(prompt.Field(body, u.Request))
	case u.LengthOf != "":
		text := prompt.Field(body, u.LengthOf)
		amount, known = Whole(codePoints(text, 0)), text.Type != gjson.Null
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
