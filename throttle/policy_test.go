package throttle_test

import (
	"errors"
	"testing"
	"time"

	"github.com/sluice/sluice/throttle"
)

func TestParseRate(t *testing.T) {
	for text, want := range map[string]string{
		"2/s": "2/s", "100/2s": "100/2s", "1/10min": "1/10min", "10/h": "10/h", "10000/day": "10000/day",
		" 500 / Minute ": "500/min", "5/60s": "5/min", "9/month": "9/month", "1/250ms": "1/250ms",
	} {
		if r, err := throttle.ParseRate(text); err != nil || r.String() != want {
			t.Errorf("%q: got %v, %v", text, r, err)
		}
	}
	for _, text := range []string{"", "5", "0/s", "-1/s", "1/0s", "1.5/s", "1,000/s", "1/fortnight", "99999999999999999999/s", "1/99999999999999999999day"} {
		if r, err := throttle.ParseRate(text); err == nil {
			t.Errorf("%q was read as %v", text, r)
		}
	}
}

func TestValidateNamesTheField(t *testing.T) {
	rate := throttle.PerSecond(5)
	for field, l := range map[string]throttle.Limit{
		"name":        {Name: "first", Rate: rate},
		"rate":        {Name: "l", Rate: throttle.PerSecond(-1)},
		"burst":       {Name: "l", Rate: rate, Algorithm: throttle.SlidingWindow, Burst: 2},
		"algorithm":   {Name: "l", Rate: rate, Algorithm: "gcra"},
		"unit":        {Name: "l", Concurrency: 2, Unit: "tokens"},
		"per":         {Name: "l", Rate: rate, Per: "a b"},
		"concurrency": {Name: "l", Concurrency: -2},
		"initial":     {Name: "l", Rate: rate, Initial: new(int64(6))},
		"warm_up":     {Name: "l", Rate: rate, WarmUp: time.Second, Stepped: true},
		"timezone":    {Name: "l", Rate: rate, Location: time.UTC},
		"queue":       {Name: "l", Rate: rate, Queue: 3},
		"values":      {Name: "l", Rate: rate, Values: map[string]throttle.Quota{"a": {Burst: 1}}},
	} {
		err := throttle.Policy{Name: "api", Limits: []throttle.Limit{{Name: "first", Rate: rate}, l}}.Validate()
		if got, ok := errors.AsType[*throttle.PolicyError](err); !ok || got.Field != field || got.Limit != 1 {
			t.Errorf("%s: got %v", field, err)
		}
	}
	for field, p := range map[string]throttle.Policy{
		"name":       {Name: "a{b}"},
		"weights":    {Name: "p", Weights: map[string]int{"a": 0}},
		"outage":     {Name: "p", Outage: "open"},
		"fleet_size": {Name: "p", Outage: throttle.OutageLocal},
	} {
		if got, ok := errors.AsType[*throttle.PolicyError](p.Validate()); !ok || got.Field != field {
			t.Errorf("%s: got %v", field, got)
		}
	}
}
