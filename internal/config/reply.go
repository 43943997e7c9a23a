package config

import (
	"strings"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/throttle/upstream"
)

// This file reads where an API's replies give its quota and its usage.

const maxQuotaHeaders = 16

func readQuotaHeaders(n node) (all []upstream.QuotaHeaders) {
	n.oneOrMore(func(n node) {
		q := upstream.QuotaHeaders{Unit: limit.UnitRequests}
		n.fields(map[string]func(node){
			"unit":       func(n node) { q.Unit = n.name() },
			"limit":      func(n node) { q.Limit = headerName(n.text(), n) },
			"remaining":  func(n node) { q.Remaining = headerName(n.text(), n) },
			"used":       func(n node) { q.Used = headerName(n.text(), n) },
			"reset":      func(n node) { q.Reset = headerName(n.text(), n) },
			"refills":    func(n node) { q.Refills = n.boolean() },
			"period":     func(n node) { q.Period = n.duration() },
			"rounded_to": func(n node) { q.RoundedTo = n.integer(1, limit.MaxUnits) },
		})
		switch {
		case (q.Remaining == "") == (q.Used == ""):
			n.fail("needs one of remaining and used")
		case q.Refills && q.Reset == "" && q.Period == 0:
			n.fail("a quota that refills needs a reset or a period")
		case len(all) == maxQuotaHeaders:
			n.fail("an API can have at most %d", maxQuotaHeaders)
		}
		all = append(all, q)
	})
	return all
}

func headerNames(n node) (names []string) {
	n.oneOrMore(func(n node) { names = append(names, headerName(n.text(), n)) })
	return names
}

func readKeptHeaders(n node) []string {
	names := headerNames(n)
	for _, name := range names {
		if strings.EqualFold(name, "Set-Cookie") || strings.EqualFold(name, "Authorization") {
			n.fail("%s is a credential, and results are stored", name)
		}
	}
	return names
}

func readUsage(n node) *upstream.Usage {
	u := &upstream.Usage{Object: "usage"}
	n.fields(map[string]func(node){
		"object": func(n node) {
			// The object is found by its key, at any depth.
			path := n.jsonPath()
			u.Object = path[strings.LastIndexByte(path, '.')+1:]
		},
		"total":       func(n node) { u.Total = n.jsonPath() },
		"input":       func(n node) { u.Input = n.jsonPaths() },
		"output":      func(n node) { u.Output = n.jsonPaths() },
		"cached":      func(n node) { u.Cached = n.jsonPaths() },
		"cache_write": func(n node) { u.CacheWrite = n.jsonPaths() },
		"cache_read":  func(n node) { u.CacheRead = n.jsonPaths() },
		"refund":      func(n node) { u.NoRefund = !n.boolean() },
	})
	if u.Total == "" && len(u.Input)+len(u.Output) == 0 {
		n.fail("needs total, input or output")
	}
	return u
}

// estimates has, for each way to estimate a call's tokens, a dialect that does so.
var estimates = map[string]func() upstream.Dialect{
	"none": upstream.Generic, "prompt": upstream.Anthropic, "greater": upstream.OpenAI, "sum": upstream.AzureOpenAI,
}

func readEstimate(n node) string {
	if estimates[n.text()] == nil {
		n.fail("must be prompt, greater, sum or none, not %.40q", n.yaml.Value)
	}
	return n.text()
}
