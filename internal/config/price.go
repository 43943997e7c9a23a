package config

import (
	"math"
	"strconv"
	"strings"

	"github.com/sluice/sluice/throttle"
)

func readPrices(n node) map[string]throttle.Price {
	prices := map[string]throttle.Price{}
	n.each(func(model string, n node) { prices[model] = readPrice(n) })
	return prices
}

func readPrice(n node) (p throttle.Price) {
	extras := throttle.PriceExtras{Each: map[string]throttle.Money{}, Tiers: map[string]float64{}}
	n.fields(map[string]func(node){
		"input":        func(n node) { p.Input = n.money() },
		"output":       func(n node) { p.Output = n.money() },
		"cached_input": func(n node) { p.CachedInput = new(n.money()) },
		"cache_write":  func(n node) { p.CacheWrite = new(n.money()) },
		"max_output":   func(n node) { p.MaxOutput = n.integer(1, 1_000_000_000) },
		"each":         func(n node) { n.each(func(unit string, n node) { extras.Each[unit] = n.money() }) },
		"tiers":        func(n node) { n.each(func(tier string, n node) { extras.Tiers[tier] = n.number() }) },
	})
	if !n.has("input") && len(extras.Each) == 0 {
		n.fail("input is missing: give the price of a million input tokens, or under each that of another unit")
	}
	if len(extras.Each)+len(extras.Tiers) > 0 {
		p.Extras = &extras
	}
	return p
}

func readUnits(n node) map[string]throttle.Unit {
	units := map[string]throttle.Unit{}
	n.each(func(name string, n node) {
		var u throttle.Unit
		n.fields(map[string]func(node){
			"request":   func(n node) { u.Request = n.text() },
			"length_of": func(n node) { u.LengthOf = n.text() },
			"reply":     func(n node) { u.Reply = n.text() },
			"default":   func(n node) { u.Default = n.number() },
		})
		units[name] = u
	})
	return units
}

// readUnknownUsage reports whether a call of unknown usage is charged what it has reserved.
func readUnknownUsage(n node) (reserved bool) {
	mode := n.text()
	if mode != "estimate" && mode != "reserved" {
		n.fail("must be estimate or reserved, not %.40q", n.yaml.Value)
	}
	return mode == "reserved"
}

func (n node) money() throttle.Money {
	amount, err := throttle.ParseMoney(n.text())
	if err != nil {
		n.fail("%v", err)
	}
	return amount
}

func (n node) number() float64 {
	value, err := strconv.ParseFloat(strings.ReplaceAll(n.text(), "_", ""), 64)
	if err != nil || value < 0 || math.IsNaN(value) {
		n.fail("must be a number such as 2 or 0.5, and not negative, not %.40q", n.yaml.Value)
	}
	return value
}
