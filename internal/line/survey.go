package line

import (
	"context"
	"strings"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/script"
)

// Survey reads the line, at a cost that does not grow with it.
func (l *Line) Survey(ctx context.Context) (script.SurveyReply, error) {
	s, err := script.Survey.Run(ctx, l.Runner(), script.None{})
	for i := range s.Busiest {
		s.Busiest[i].Tenant = limit.Unescape(s.Busiest[i].Tenant)
	}
	return s, err
}

// Locate returns a task's place, or nil if it has none.
func (l *Line) Locate(ctx context.Context, task TaskRef) (*script.Place, error) {
	place, err := script.Locate.Run(ctx, l.Runner(), script.Waiter{Name: task.encode()})
	if err != nil || place.Verdict == 0 {
		return nil, err
	}
	return &place, nil
}

// EachOfTenant passes a tenant's tasks in line to f, a page at a time.
func (l *Line) EachOfTenant(ctx context.Context, tenant string, f func([]TaskRef) error) error {
	for cursor := uint64(0); ; {
		fields, next, err := l.Runner().Redis().HScan(ctx, script.LimitsPrefix(l.Spec().Name)+"places", cursor, "", 500).Result()
		if err != nil {
			return err
		}
		var tasks []TaskRef
		for i := 0; i < len(fields); i += 2 {
			keys := fields[i+1][strings.LastIndexByte(fields[i+1], ' ')+1 : strings.LastIndexByte(fields[i+1], '!')]
			_, rest, _ := strings.Cut(keys, "&"+limit.PerTenant+"=")
			if value, _, _ := strings.Cut(rest, "&"); value == limit.EscapeValue(tenant) {
				tasks = append(tasks, decodeTask(fields[i]))
			}
		}
		if err := f(tasks); err != nil || next == 0 {
			return err
		}
		cursor = next
	}
}
