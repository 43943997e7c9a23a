package line

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
)

// Survey reads the line, at a cost that does not grow with it. It names each class by its queue.
func (l *Line) Survey(ctx context.Context) (script.SurveyReply, error) {
	s, err := script.Survey.Run(ctx, l.Runner(), script.None{})
	for i := range s.Busiest {
		s.Busiest[i].Tenant = limit.Unescape(s.Busiest[i].Tenant)
	}
	for i := range s.Binds {
		s.Binds[i].Value = decodeValue(s.Binds[i].Per, s.Binds[i].Value)
	}
	for i := range s.Classes {
		queue, _, _ := strings.Cut(s.Classes[i].Name, "/")
		s.Classes[i].Name = cmp.Or(limit.Unescape(queue), defaultQueue)
	}
	return s, err
}

// countingRuns bounds the runs of the script that one look-up spends on building the line's sums.
const countingRuns = 200

// Locate returns a task's place, or nil if it has none. In a line of very many lanes, the place may still be Counting.
func (l *Line) Locate(ctx context.Context, task TaskRef) (*script.Place, error) {
	place := script.Place{Counting: true}
	for run := 0; run < countingRuns && place.Counting; run++ {
		var err error
		place, err = script.Locate.Run(ctx, l.Runner(), script.Waiter{Name: task.encode()})
		if err != nil || place.Verdict == 0 {
			return nil, err
		}
	}
	place.Value = decodeValue(place.Per, place.Value)
	for i, cause := range place.HeldUpBy {
		place.HeldUpBy[i] = decodeCause(cause)
	}
	return &place, nil
}

// EachOfTenant passes a tenant's tasks in line to f, a page at a time.
func (l *Line) EachOfTenant(ctx context.Context, tenant string, f func([]TaskRef) error) error {
	page := func(fields []string) error {
		var tasks []TaskRef
		for ; len(fields) > 0; fields = fields[2:] {
			lane := fields[1][strings.LastIndexByte(fields[1], ' ')+1 : strings.LastIndexByte(fields[1], '!')]
			_, rest, _ := strings.Cut(lane, "&"+limit.PerTenant+"=")
			if value, _, _ := strings.Cut(rest, "&"); value == limit.EscapeValue(tenant) && !strings.HasPrefix(lane, "@") {
				tasks = append(tasks, decodeTask(fields[0]))
			}
		}
		return f(tasks)
	}
	name := l.Spec().Name
	return errors.Join(l.eachPlace(ctx, script.LimitsPrefix(name)+"places", page), l.eachPlace(ctx, script.LinePrefix(name)+"places", page))
}
