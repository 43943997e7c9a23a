package config

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

var dialects = map[string]func() upstream.Dialect{
	"generic": upstream.Generic, "openai": upstream.OpenAI, "azure-openai": upstream.AzureOpenAI,
	"anthropic": upstream.Anthropic, "gemini": upstream.Gemini, "groq": upstream.Groq, "github": upstream.GitHub,
}

// Dialect finds a dialect by its name in a config.
func Dialect(name string) (upstream.Dialect, error) {
	if dialect, ok := dialects[name]; ok {
		return dialect(), nil
	}
	return upstream.Dialect{}, fmt.Errorf("%.40q is not a dialect; there are: %s", name, strings.Join(slices.Sorted(maps.Keys(dialects)), ", "))
}

// BaseURL reads a base URL. Its errors do not quote it, since it may hold a key.
func BaseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, errors.New("must be a URL that begins with https:// or http://")
	case u.User != nil:
		return nil, errors.New("must not hold a user or password: send credentials in headers")
	}
	return u, nil
}

// NewAPI returns an API with the defaults.
func NewAPI(name string) *httptask.API {
	return &httptask.API{
		Policy: throttle.Policy{Name: name}, Headers: http.Header{}, Dialect: upstream.Generic(),
		Queue: "default", Timeout: 10 * time.Minute, MaxReplyBytes: 64 << 20,
	}
}

func readAPI(name string, n node, purpose Purpose) *httptask.API {
	api := NewAPI(name)
	policy := &api.Policy
	scoped := false
	fields := map[string]func(node){
		"base_url": func(n node) {
			var err error
			if api.BaseURL, err = BaseURL(n.text()); err != nil {
				n.fail("%v", err)
			} else {
				api.BasePath = api.BaseURL.Path
			}
		},
		"headers": func(n node) {
			n.each(func(name string, value node) { api.Headers.Set(headerName(name, value), headerValue(value)) })
		},
		"dialect": func(n node) {
			var err error
			api.DialectName = n.text()
			if api.Dialect, err = Dialect(api.DialectName); err != nil {
				n.fail("%v", err)
			}
		},
		"queue": func(n node) {
			if api.Queue = n.text(); !limit.ValidName(api.Queue) {
				n.fail("%s", limit.NameRule)
			}
		},
		"limits":             func(n node) { n.items(func(n node) { policy.Limits = append(policy.Limits, readLimit(n)) }) },
		"timeout":            func(n node) { api.Timeout = n.duration() },
		"max_reply_bytes":    func(n node) { api.MaxReplyBytes = n.integer(1, 256<<20) },
		"idempotency_header": func(n node) { api.IdempotencyHeader = headerName(n.text(), n) },
		"cooldown_per":       func(n node) { policy.CooldownPer, scoped = n.text(), true },
		"max_cooldown":       func(n node) { policy.MaxCooldown = n.duration() },
		"max_down": func(n node) {
			if policy.MaxDown = -1; strings.Trim(n.text(), "0smh") != "" {
				policy.MaxDown = n.duration()
			}
		},
		"learn":      func(n node) { policy.NoLearning = !n.boolean() },
		"outage":     func(n node) { policy.Outage = throttle.OutageMode(n.text()) },
		"fleet_size": func(n node) { policy.FleetSize = int(n.integer(1, 10_000)) },
		"weights": func(n node) {
			policy.Weights = map[string]int{}
			n.each(func(tenant string, weight node) { policy.Weights[tenant] = int(weight.integer(1, 1000)) })
		},
	}
	if purpose == ToManage {
		fields["base_url"], fields["headers"] = func(node) {}, func(node) {}
	}
	n.fields(fields)
	if _, given := n.lines[n.path+".base_url"]; !given {
		n.fail("base_url is missing")
	}
	// Whoever limits each model apart is refused for each model apart.
	if !scoped && slices.ContainsFunc(policy.Limits, func(l throttle.Limit) bool { return l.Per == "model" }) {
		policy.CooldownPer = "model"
	} else if policy.CooldownPer == "policy" {
		policy.CooldownPer = throttle.PerPolicy
	}
	checkPolicy(*policy, n)
	return api
}

func headerName(name string, at node) string {
	if !httpguts.ValidHeaderFieldName(name) {
		at.fail("is not a valid header name")
	}
	return name
}

func headerValue(n node) string {
	value := n.text()
	if !httpguts.ValidHeaderFieldValue(value) {
		n.fail("holds a line break or another character that a header cannot")
	}
	return value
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

func readLimit(n node) throttle.Limit {
	var l throttle.Limit
	var q throttle.Quota
	fields := quotaFields(&q)
	maps.Copy(fields, map[string]func(node){
		"name":      func(n node) { l.Name = n.text() },
		"unit":      func(n node) { l.Unit = n.text() },
		"per":       func(n node) { l.Per = n.text() },
		"algorithm": func(n node) { l.Algorithm = throttle.Algorithm(n.text()) },
		"initial":   func(n node) { l.Initial = new(n.integer(0, limit.MaxUnits)) },
		"stepped":   func(n node) { l.Stepped = n.boolean() },
		"warm_up":   func(n node) { l.WarmUp = n.duration() },
		"queue":     func(n node) { l.Queue = n.integer(1, limit.MaxUnits) },
		"timezone": func(n node) {
			var err error
			if l.Location, err = time.LoadLocation(n.text()); err != nil || l.Location == time.Local {
				n.fail("%.60q is not a time zone such as America/Los_Angeles", n.yaml.Value)
			}
		},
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
	l.Rate, l.Burst, l.Concurrency = q.Rate, q.Burst, q.Concurrency
	if l.Name == "" {
		n.fail("name is missing")
	}
	return l
}

func quotaFields(q *throttle.Quota) map[string]func(node) {
	return map[string]func(node){
		"burst":       func(n node) { q.Burst = n.integer(1, limit.MaxUnits) },
		"concurrency": func(n node) { q.Concurrency = n.integer(1, 1_000_000) },
		"rate": func(n node) {
			var err error
			if q.Rate, err = throttle.ParseRate(n.text()); err != nil {
				n.fail("%v", err)
			}
		},
	}
}
