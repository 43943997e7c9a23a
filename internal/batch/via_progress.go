package batch

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/batch/parts"
	"github.com/sluice/sluice/internal/status"
)

// mostModelsShown bounds the models that the progress line names.
const mostModelsShown = 3

// whereabouts says where the rows are that have no line yet.
func (v *via) whereabouts() string {
	var clauses []string
	if v.trouble != nil {
		clauses = append(clauses, "trying again after "+status.Printable(v.trouble.Error()))
	}
	byModel := map[string][]*part{}
	for _, p := range v.parts {
		if p.Stage != parts.Collected {
			byModel[p.Target.Model] = append(byModel[p.Target.Model], p)
		}
	}
	for i, model := range slices.Sorted(maps.Keys(byModel)) {
		if i == mostModelsShown {
			clauses = append(clauses, fmt.Sprint("and ", len(byModel)-i, " more models"))
			break
		}
		clauses = append(clauses, fmt.Sprintf("%s has %s", cmp.Or(status.Printable(model), v.Limiter.Name()), partsWords(byModel[model])))
	}
	waiting, heldBy := 0, ""
	for _, g := range v.groups {
		for _, c := range g.waiting {
			waiting, heldBy = waiting+len(c), cmp.Or(heldBy, g.heldBy)
		}
	}
	if waiting > 0 && !v.Cancel {
		clauses = append(clauses, strings.TrimSuffix(fmt.Sprintf("%d not sent, waiting on %s", waiting, heldBy), ", waiting on "))
	}
	return strings.Join(clauses, "; ")
}

// partsWords is such as "900 rows queued in 2 parts (1 in_progress, 1 validating; 40 calls done)".
func partsWords(some []*part) string {
	rows, done, byWord := 0, 0, map[string]int{}
	for _, p := range some {
		rows, done = rows+p.Rows(), done+p.status.Done
		byWord[cmp.Or(status.Printable(p.status.Word), map[parts.Stage]string{parts.Unsent: "being sent", parts.Creating: "being looked for"}[p.Stage], "sent")]++
	}
	var states []string
	for _, word := range slices.Sorted(maps.Keys(byWord)) {
		states = append(states, fmt.Sprint(byWord[word], " ", word))
	}
	if done > 0 {
		states = append(states, status.Count(done, "call")+" done")
	}
	return fmt.Sprintf("%s queued in %s (%s)", status.Count(rows, "row"), status.Count(len(some), "part"), strings.Join(states, ", "))
}
