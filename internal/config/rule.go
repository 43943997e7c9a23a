package config

import (
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/throttle/upstream"
)

const (
	maxRules    = 200
	maxRuleWait = 25 * time.Hour
)

// Meanings has the words for what a reply means.
var Meanings = map[upstream.Class]string{
	upstream.Accepted: "success", upstream.Failed: "fail", upstream.Transient: "retry",
	upstream.SlowDown: "slow_down", upstream.QuotaSpent: "quota_spent", upstream.Blocked: "blocked",
}

const meaningsInWords = "slow_down, quota_spent, blocked, retry, fail or success"

// usualReasons word a rule that gives no reason of its own.
var usualReasons = map[upstream.Class]string{
	upstream.SlowDown: "the rate limit is reached", upstream.QuotaSpent: "the quota is spent",
}

func readRules(n node) (rules []upstream.Rule) {
	n.items(func(n node) {
		if len(rules) == maxRules {
			n.fail("an API can have at most %d rules", maxRules)
		}
		rules = append(rules, readRule(n))
	})
	return rules
}

func readRule(n node) (r upstream.Rule) {
	n.fields(map[string]func(node){
		"status":   func(n node) { n.oneOrMore(func(n node) { r.Statuses = append(r.Statuses, n.statuses()...) }) },
		"header":   func(n node) { r.Header = headerName(n.text(), n) },
		"field":    func(n node) { r.Field = n.jsonPath() },
		"equals":   func(n node) { r.Values = n.texts() },
		"contains": func(n node) { r.Contains = n.text() },
		"unless":   func(n node) { r.Unless = n.jsonPaths() },
		"event":    func(n node) { r.Event = n.text() },
		"means":    func(n node) { r.Class = n.meaning() },
		"reason":   func(n node) { r.Reason = n.text() },
		"midnight": func(n node) { r.Midnight = n.timeZone() },
		"wait": func(n node) {
			if r.Wait = n.duration(); r.Wait > maxRuleWait {
				n.fail("must be at most 25h")
			}
		},
	})
	asksToWait := r.Class >= upstream.SlowDown
	switch {
	case r.Class == 0:
		n.fail("means is missing: give %s", meaningsInWords)
	case len(r.Statuses)+len(r.Unless) == 0 && r.Header+r.Field+r.Contains+r.Event == "" && r.Values == nil:
		n.fail("would match every reply: give a status, a field or a header")
	case r.Values != nil && r.Field+r.Header == "":
		n.fail("equals needs a field or a header to compare")
	case !asksToWait && (r.Wait > 0 || r.Midnight != nil):
		n.fail("wait and midnight apply only to slow_down, quota_spent and blocked")
	}
	if r.Reason == "" {
		r.Reason = usualReasons[r.Class]
	}
	return r
}

func (n node) meaning() upstream.Class {
	for class, word := range Meanings {
		if word == n.text() {
			return class
		}
	}
	n.fail("must be %s, not %.40q", meaningsInWords, n.yaml.Value)
	return 0
}

var statusClass = regexp.MustCompile(`^(?i)[2-5]xx$`)

// statuses reads one status, or a hundred of them as in "5xx".
func (n node) statuses() (all []int) {
	text := n.text()
	if statusClass.MatchString(text) {
		for last := range 100 {
			all = append(all, int(text[0]-'0')*100+last)
		}
		return all
	}
	status, err := strconv.Atoi(text)
	if err != nil || status < http.StatusOK || status > 599 {
		n.fail("must be an HTTP status such as 403 or 5xx, not %.40q", n.yaml.Value)
	}
	return []int{status}
}

// jsonPathIndex finds an index as JSONPath and JavaScript write it, which GJSON would take for part of a name.
var jsonPathIndex = regexp.MustCompile(`(?:^|\w)\[(?:\d+|\*)\]`)

// jsonPath reads a GJSON path.
func (n node) jsonPath() string {
	path := n.text()
	if path == "" || strings.HasPrefix(path, "$.") || strings.HasPrefix(path, ".") || jsonPathIndex.MatchString(path) {
		n.fail("must be a path such as error.code, errors.0.code or errors.#.code, not %.60q", n.yaml.Value)
	}
	return path
}

func (n node) jsonPaths() (paths []string) {
	n.oneOrMore(func(n node) { paths = append(paths, n.jsonPath()) })
	return paths
}
