package status

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// FewPolicies is the most that a report shows in full unless it is asked to.
const FewPolicies = 10

// byUrgency has the states that need an operator most first.
var byUrgency = []string{Down, Held, NeedsWorkers, Paused, Cooling, AtQuota, Open}

// WriteBrief writes a few lines for each policy that needs a look, and a summary of all.
func (r Report) WriteBrief(w io.Writer) error {
	var text strings.Builder
	policies := slices.Clone(r.Policies)
	slices.SortStableFunc(policies, func(a, b Policy) int { return slices.Index(byUrgency, a.State) - slices.Index(byUrgency, b.State) })
	byState, troubled := map[string]int{}, 0
	var all Policy
	for _, p := range policies {
		byState[p.State]++
		all.Waiting, all.Running, all.Failed = all.Waiting+p.Waiting, all.Running+p.Running, all.Failed+p.Failed
		if p.NeedsALook() {
			troubled++
			p.writeHeading(&text)
			text.WriteString("\n")
		}
	}
	var states []string
	for _, state := range byUrgency {
		if byState[state] > 0 {
			states = append(states, fmt.Sprint(byState[state], " ", stateWords(state)))
		}
	}
	fmt.Fprintf(&text, "%d APIs, with %d to look at: %s\n", len(policies), troubled, strings.Join(states, ", "))
	fmt.Fprintf(&text, "%d waiting, %d running, %d failed\n", all.Waiting, all.Running, all.Failed)
	text.WriteString("worker status NAME shows one API in full, and --all every one.\n\n")
	queues := r.Queues
	if len(queues) > FewPolicies {
		queues = slices.DeleteFunc(slices.Clone(queues), func(q Queue) bool { return len(q.Unserved) == 0 && !q.isNearlyFull() })
	}
	writeQueues(&text, queues)
	return Align(w, text.String())
}

// Only narrows the report to a policy, if it has that one, and to the queues in which the policy has tasks.
func (r Report) Only(name string) Report {
	i := slices.IndexFunc(r.Policies, func(p Policy) bool { return p.Name == name })
	if i < 0 {
		return r
	}
	r.Policies = r.Policies[i : i+1]
	r.Queues = slices.DeleteFunc(slices.Clone(r.Queues), func(q Queue) bool { return !slices.Contains(r.Policies[0].queues, q.Name) })
	return r
}
