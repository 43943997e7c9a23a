package httptask

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

// Job is the config's job: how an API's submits are followed to their end.
type Job struct {
	// Routes is empty if every POST is a submit.
	Routes []string
	// Result and Cancel are zero where there is no such call.
	Poll, Result, Cancel Call
	// Hosts may be polled with the API's credentials, besides its base URL.
	Hosts Hosts
	// Every, Timeout and Rate are zero for the defaults.
	Every, Timeout time.Duration
	Rate           throttle.Rate
	Done, Failed   []Condition
}

// Condition is met by a reply whose field has one of some values or, with none, has any value.
type Condition struct {
	Field  string
	Equals []string
}

// IsJob reports whether a call to a decoded path under the base URL submits a job.
func (a *API) IsJob(method, path string) bool {
	isOnRoute := func(method string) bool {
		name, _ := a.Routes.Match(method, path)
		return slices.Contains(a.Job.Routes, name)
	}
	switch {
	case a.Job == nil:
		return false
	case len(a.Job.Routes) == 0:
		return method == http.MethodPost
	case method == http.MethodPost || method == http.MethodPut:
		return isOnRoute(method)
	}
	// A pattern that names no method also matches the calls that list or delete jobs.
	return isOnRoute(method) && !isOnRoute(http.MethodPost)
}

// dialect returns one that takes any 2xx which says that a job has ended for a good reply, whatever error it words.
func (j *Job) dialect(d upstream.Dialect) upstream.Dialect {
	var good []int
	for status := http.StatusOK; status < http.StatusMultipleChoices; status++ {
		good = append(good, status)
	}
	var rules []upstream.Rule
	for _, c := range slices.Concat(j.Failed, j.Done) {
		rules = append(rules, upstream.Rule{Statuses: good, Field: c.Field, Values: c.Equals, Class: upstream.Accepted})
	}
	if statuses := j.redirectsToPoll(); statuses != nil {
		rules = append(rules, upstream.Rule{Statuses: statuses, Header: "Location", Class: upstream.Accepted})
	}
	return d.WithRules(rules...)
}

// redirectsToPoll lists the statuses by which a submit that has been taken may name its poll.
func (j *Job) redirectsToPoll() []int {
	if slices.ContainsFunc(j.Poll.fields, func(field string) bool { return strings.EqualFold(field, "header.Location") }) {
		return []int{http.StatusFound, http.StatusSeeOther}
	}
	return nil
}

func (c Condition) isMet(body []byte) bool {
	value := gjson.GetBytes(body, c.Field)
	if len(c.Equals) == 0 {
		return !isAbsent(value)
	}
	return slices.ContainsFunc(value.Array(), func(item gjson.Result) bool {
		return slices.ContainsFunc(c.Equals, func(wanted string) bool {
			number, err := strconv.ParseFloat(wanted, 64)
			return strings.EqualFold(item.String(), wanted) || item.Type == gjson.Number && err == nil && item.Num == number
		})
	})
}

// isAbsent is true too of the values that providers put in a field that has nothing to say yet.
func isAbsent(value gjson.Result) bool {
	return value.Type == gjson.Null || value.Type == gjson.False || value.Raw == `""` || value.IsArray() && len(value.Array()) == 0
}

// firstMet returns the first of some conditions that a body meets, or nil.
func firstMet(conditions []Condition, body []byte) *Condition {
	if i := slices.IndexFunc(conditions, func(c Condition) bool { return c.isMet(body) }); i >= 0 {
		return &conditions[i]
	}
	return nil
}

// saysCancelled reports whether a job's status is the usual word for that, which a config need not list.
func (j *Job) saysCancelled(body []byte) bool {
	return slices.ContainsFunc(j.Done, func(c Condition) bool {
		return Condition{c.Field, []string{"canceled", "cancelled", "aborted"}}.isMet(body)
	})
}

// reasonFields is where providers say why a job has failed, the most telling first.
var reasonFields = []string{
	"error.message", "error", "failure", "failure_reason", "error_message", "incomplete_details.reason", "status_message", "message", "detail", "details",
}

// reasonOf words the failure that a body shows by a condition.
func reasonOf(c *Condition, body []byte) string {
	text := "the provider has failed the job"
	value := gjson.GetBytes(body, c.Field)
	if len(c.Equals) > 0 {
		text += " (" + c.Field + " is " + value.String() + ")"
		value = gjson.Result{}
	}
	var reason string
	for _, field := range reasonFields {
		if found := gjson.GetBytes(body, field); reason == "" && !isAbsent(found) {
			reason = found.String()
		}
	}
	return text + ": " + excerpt([]byte(cmp.Or(reason, value.String(), string(body))), false)
}
