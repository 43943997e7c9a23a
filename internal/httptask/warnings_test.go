package httptask_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/throttle"
)

func TestWarningsOfPricesAndLimitsThatNothingSupplies(t *testing.T) {
	for settings, want := range map[string]string{
		"prices: {m: {input: 1}}":                                          "no usage can be read without a dialect",
		"prices: {m: {each: {images: 1}}}":                                 "only a task's own cost can give images",
		"limits: [{name: cap, rate: 9/day, unit: characters}]":             "only a task's own cost can give characters",
		"units: {s: {reply: s}}, prices: {m: {each: {s: 1}}}":              "a call reserves nothing for s",
		"limits: [{name: cap, spend: 9/day}]":                              "a budget and no prices",
		"dialect: gemini, prices: {m: {input: 1, cache_write: 2}}":         "cache_write is never charged",
		"dialect: openai, prices: {m: {input: 1, each: {requests: 1}}}":    "",
		"units: {input_tokens: {reply: meta.in}}, prices: {m: {input: 1}}": "",
	} {
		c, err := config.Parse("sluice.yaml", fmt.Appendf(nil, "apis: {api: {base_url: 'http://api.invalid', %s}}", settings), config.ToManage)
		rig.Must(t, err)
		limiter, err := throttle.NewLocal(c.APIs[0].Policy)
		rig.Must(t, err)
		got := strings.Join(c.APIs[0].Warnings(line.Of(limiter).Spec()), "\n")
		if !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s: got %q, want %q", settings, got, want)
		}
	}
}
