package engine

import (
	"context"
	"strings"
	"time"
)

// Level is the state of one limit. For a keyed limit, it is that of one value.
type Level struct {
	Quota
	Remaining  int64
	ResetAfter time.Duration
}

// Gate is what the API has said, of the whole policy or of one value of its scope.
type Gate struct {
	Value    string
	Cooldown time.Duration
	Held     bool
	// Learned is the calls a second that the fleet keeps to, or 0.
	Learned float64
	Reason  string
	// What the API reports is left, or -1.
	Requests, Tokens int64
}

// Status is the state of a policy's limits.
type Status struct {
	Paused            bool
	PauseReason       string
	Admitted, Refused int64
	Levels            []Level
	Gates             []Gate // the whole policy's comes first
}

// Status reads the limits that a request would draw on.
func (l *Limiter) Status(ctx context.Context, r Request) (Status, error) {
	o := &op{name: "status", keys: l.encodeKeys(r)}
	if err := l.do(ctx, o); err != nil {
		return Status{}, err
	}
	v := o.reply
	s := Status{Paused: v.text(1) != "", PauseReason: unescapeReason(v.text(1)), Admitted: v.int(2), Refused: v.int(3)}
	for v = v[4:]; len(s.Levels) < len(l.spec.Limits); v = v[5:] {
		s.Levels = append(s.Levels, Level{Quota{v.int(0), v.duration(1), v.int(2)}, v.int(3), v.duration(4)})
	}
	for ; len(v) > 0; v = v[7:] {
		g := Gate{Value: unescape(v.text(0)), Cooldown: v.duration(1), Held: v.int(2) > 0, Requests: v.int(5), Tokens: v.int(6)}
		if gap := v.duration(3); gap > 0 {
			g.Learned = 1 / gap.Seconds()
		}
		if g.Cooldown > 0 || g.Held {
			g.Reason = unescapeReason(v.text(4))
		}
		s.Gates = append(s.Gates, g)
	}
	return s, nil
}

// TenantCount is how many of a tenant's tasks wait.
type TenantCount struct {
	Tenant  string `json:"tenant"`
	Waiting int64  `json:"waiting"`
}

// Survey is the state of a policy's line.
type Survey struct {
	Waiting       int64
	Oldest, Drain time.Duration
	Binding       string
	Busiest       []TenantCount
}

// Survey reads the line, at a cost that does not grow with it.
func (l *Limiter) Survey(ctx context.Context) (Survey, error) {
	o := &op{name: "survey"}
	if err := l.do(ctx, o); err != nil {
		return Survey{}, err
	}
	v := o.reply
	s := Survey{Waiting: v.int(0), Oldest: v.duration(1), Drain: v.duration(2), Binding: v.text(3)}
	for v = v[4:]; len(v) > 0; v = v[2:] {
		s.Busiest = append(s.Busiest, TenantCount{unescape(v.text(0)), v.int(1)})
	}
	return s, nil
}

// Place is where a task stands in line.
type Place struct {
	Probe            Probe
	Waited           time.Duration
	Deferrals, Ahead int64
}

// Locate returns a task's place, or nil if it has none.
func (l *Limiter) Locate(ctx context.Context, task TaskRef) (*Place, error) {
	o := &op{name: "locate", args: task.encode()}
	if err := l.do(ctx, o); err != nil || len(o.reply) == 0 {
		return nil, err
	}
	return &Place{o.reply.probe(), o.reply.duration(6), o.reply.int(7), o.reply.int(8)}, nil
}

// EachOfTenant passes a tenant's tasks in line to f, a page at a time.
func (l *Limiter) EachOfTenant(ctx context.Context, tenant string, f func([]TaskRef) error) error {
	for cursor := uint64(0); ; {
		fields, next, err := l.rdb.HScan(ctx, PolicyPrefix(l.spec.Name)+"places", cursor, "", 500).Result()
		if err != nil {
			return err
		}
		var tasks []TaskRef
		for i := 0; i < len(fields); i += 2 {
			keys := fields[i+1][strings.LastIndexByte(fields[i+1], ' ')+1 : strings.LastIndexByte(fields[i+1], '!')]
			_, rest, _ := strings.Cut(keys, "&"+PerTenant+"=")
			if value, _, _ := strings.Cut(rest, "&"); value == escapeValue(tenant) {
				tasks = append(tasks, decodeTask(fields[i]))
			}
		}
		if err := f(tasks); err != nil || next == 0 {
			return err
		}
		cursor = next
	}
}
