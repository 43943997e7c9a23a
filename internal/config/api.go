package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

// NewAPI returns an API with the defaults.
func NewAPI(name string) *httptask.API {
	return &httptask.API{
		Policy: throttle.Policy{Name: name}, Endpoints: &httptask.Endpoints{}, Dialect: upstream.Generic(),
		Queue: "default", Timeout: 10 * time.Minute, MaxReplyBytes: 64 << 20,
	}
}

func (c *Config) readAPI(name string, n node, purpose Purpose) {
	api := NewAPI(name)
	dialect := &dialectReader{api: api}
	if purpose == ToDescribe && !n.hasKey("routes") {
		purpose = ToManage
	}
	policy := &api.Policy
	scoped := false
	var common endpoint
	var members []member
	fields := map[string]func(node){
		"queue":              func(n node) { api.Queue = n.name() },
		"limits":             func(n node) { policy.Limits = readLimits(n, dialect) },
		"timeout":            func(n node) { api.Timeout = n.duration() },
		"max_reply_bytes":    func(n node) { api.MaxReplyBytes = n.integer(1, 256<<20) },
		"idempotency_header": func(n node) { api.IdempotencyHeader = headerName(n.text(), n) },
		"keep_headers":       func(n node) { api.KeepHeaders = readKeptHeaders(n) },
		"at_most_once":       func(n node) { api.AtMostOnce = n.boolean() },
		"job":                func(n node) { api.Job = readJob(n, dialect) },
		"download_hosts":     func(n node) { api.DownloadHosts = readHosts(n) },
		"save":               func(n node) { api.Save = readSave(n) },
		"cooldown_per":       func(n node) { policy.CooldownPer, scoped = n.names(), true },
		"max_cooldown":       func(n node) { policy.MaxCooldown = n.duration() },
		"max_down": func(n node) {
			policy.MaxDown = -1
			if strings.Trim(n.text(), "0smh") != "" {
				policy.MaxDown = n.duration()
			}
		},
		"turns": func(n node) {
			policy.Turns = n.text()
			if policy.Turns == "spend" {
				policy.Turns = throttle.Spend
			}
		},
		"prices":        func(n node) { policy.Prices = readPrices(n) },
		"units":         func(n node) { policy.Units = readUnits(n) },
		"unknown_usage": func(n node) { policy.ChargeReserved = readUnknownUsage(n) },
		"pool":          func(n node) { n.items(func(n node) { members = append(members, readMember(n, purpose, dialect)) }) },
		"learn":         func(n node) { policy.NoLearning = !n.boolean() },
		"outage":        func(n node) { policy.Outage = throttle.OutageMode(n.text()) },
		"fleet_size":    func(n node) { policy.FleetSize = int(n.integer(1, 10_000)) },
		"weights": func(n node) {
			policy.Weights = map[string]int{}
			n.each(func(tenant string, weight node) { policy.Weights[tenant] = int(weight.integer(1, 1000)) })
		},
	}
	maps.Copy(fields, common.fields(purpose))
	maps.Copy(fields, dialect.fields())
	n.fields(fields)
	dialect.finish(n)
	setEndpoints(api, n, common, members, purpose)
	limits := policy.Limits
	for _, m := range policy.Pool {
		limits = slices.Concat(limits, m.Limits)
	}
	// Whoever limits each model apart is refused for each model apart.
	if !scoped && slices.ContainsFunc(limits, func(l throttle.Limit) bool { return l.Per == "model" }) {
		policy.CooldownPer = "model"
	} else if policy.CooldownPer == "policy" {
		policy.CooldownPer = throttle.PerPolicy
	}
	checkPolicy(*policy, n)
	c.APIs, c.requestSettings[name] = append(c.APIs, api), dialect.request
}

// checkPolicy reports a policy's fault at the line of its field, or of the
// nearest thing around it.
func checkPolicy(policy throttle.Policy, n node) {
	fault, ok := errors.AsType[*throttle.PolicyError](policy.Validate())
	if !ok {
		return
	}
	if fault.Limit >= 0 {
		n.path = fmt.Sprintf("%s.limits[%d]", n.path, fault.Limit)
		n.line = n.lines[n.path]
	}
	n.path += "." + fault.Field
	if line, ok := n.lines[n.path]; ok {
		n.line = line
	}
	n.fail("%s", fault.Reason)
}
