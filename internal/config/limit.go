package config

import (
	"maps"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/throttle"
)

func readLimits(n node, dialect *dialectReader) (limits []throttle.Limit) {
	n.items(func(n node) { limits = append(limits, readLimit(n, dialect)) })
	return limits
}

func readLimit(n node, dialect *dialectReader) throttle.Limit {
	var l throttle.Limit
	var q throttle.Quota
	fields := quotaFields(&q)
	maps.Copy(fields, map[string]func(node){
		"name":      func(n node) { l.Name = n.text() },
		"unit":      func(n node) { l.Unit = n.text() },
		"per":       func(n node) { l.Per = n.names() },
		"route":     func(n node) { l.Route, dialect.uses = n.names(), append(dialect.uses, n) },
		"algorithm": func(n node) { l.Algorithm = throttle.Algorithm(n.text()) },
		"initial":   func(n node) { l.Initial = new(n.integer(0, limit.MaxUnits)) },
		"stepped":   func(n node) { l.Stepped = n.boolean() },
		"warm_up":   func(n node) { l.WarmUp = n.duration() },
		"queue":     func(n node) { l.Queue = n.integer(1, limit.MaxUnits) },
		"when_spent": func(n node) {
			l.FailWhenSpent = n.text() == "fail"
			if !l.FailWhenSpent && n.text() != "wait" {
				n.fail("must be wait or fail, not %.40q", n.yaml.Value)
			}
		},
		"timezone": func(n node) { l.Location = n.timeZone() },
		"values": func(n node) {
			l.Values = map[string]throttle.Quota{}
			n.each(func(value string, numbers node) {
				var own throttle.Quota
				numbers.fields(quotaFields(&own))
				l.Values[value] = own
			})
		},
	})
	n.fields(fields)
	l.Rate, l.Burst, l.Concurrency, l.Spend = q.Rate, q.Burst, q.Concurrency, q.Spend
	if l.Name == "" {
		n.fail("name is missing")
	}
	return l
}

func quotaFields(q *throttle.Quota) map[string]func(node) {
	return map[string]func(node){
		"burst":       func(n node) { q.Burst = n.integer(1, limit.MaxUnits) },
		"concurrency": func(n node) { q.Concurrency = n.integer(1, 1_000_000) },
		"spend": func(n node) {
			var err error
			q.Spend, err = throttle.ParseBudget(n.text())
			if err != nil {
				n.fail("%v", err)
			}
		},
		"rate": func(n node) {
			var err error
			q.Rate, err = throttle.ParseRate(n.text())
			if err != nil {
				n.fail("%v", err)
			}
		},
	}
}
