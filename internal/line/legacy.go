package line

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/script"
)

// LegacyPlace is a task's place in a line of format version 1, which did not know its type.
type LegacyPlace struct {
	Ref  TaskRef
	Type string

	priority int
	arrival  int64
	raw      string
}

// eachPlace passes the fields and values of a hash of places to f, a page at a time.
func (l *Line) eachPlace(ctx context.Context, key string, f func(fields []string) error) error {
	for cursor := uint64(0); ; {
		fields, next, err := l.Runner().Redis().HScan(ctx, key, cursor, "", 500).Result()
		if err == nil {
			err = f(fields)
		}
		cursor = next
		if err != nil || cursor == 0 {
			return err
		}
	}
}

// LegacyPlaces lists the places of some queues' tasks in format version 1, in the order of their turns.
func (l *Line) LegacyPlaces(ctx context.Context, queues []string) (places []LegacyPlace, err error) {
	err = l.eachPlace(ctx, script.LimitsPrefix(l.Spec().Name)+"places", func(fields []string) error {
		for ; len(fields) > 0; fields = fields[2:] {
			p := LegacyPlace{Ref: decodeTask(fields[0]), raw: fields[1]}
			since, _, _ := strings.Cut(p.raw, " ")
			p.arrival, _ = strconv.ParseInt(since, 10, 64) // the script wrote both
			p.priority, _ = strconv.Atoi(p.raw[strings.LastIndexByte(p.raw, '!')+1:])
			if slices.Contains(queues, p.Ref.Queue) {
				places = append(places, p)
			}
		}
		return nil
	})
	slices.SortFunc(places, func(a, b LegacyPlace) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.arrival, b.arrival))
	})
	return places, err
}

// position reads "since called deferrals weight deadline history cost keys!priority", or its short form "since keys!priority".
func (p LegacyPlace) position(now int64) script.Position {
	s := script.Position{
		Waiter: script.Waiter{Name: p.Ref.encode()}, Class: class(p.Ref.Queue, p.Type), Priority: p.priority, Weight: 1,
		Demand:    script.Demand{Keys: p.raw[strings.LastIndexByte(p.raw, ' ')+1 : strings.LastIndexByte(p.raw, '!')], Cost: "-"},
		WaitState: script.WaitState{Arrival: p.arrival, History: "-"},
	}
	if words := strings.Fields(p.raw); len(words) > 2 {
		var deadline int64
		_, _ = fmt.Sscan(strings.Join(words[2:], " "), &s.Deferrals, &s.Weight, &deadline, &s.History, &s.Cost)
		if deadline > 0 {
			s.TimeLeft = time.Duration(max(deadline-now, 1)) * time.Microsecond
		}
	}
	return s
}

// Adopt moves places into the line, where they keep their arrival.
func (l *Line) Adopt(ctx context.Context, places []LegacyPlace) error {
	status, err := script.Status.Run(ctx, l.Runner(), script.StatusRequest{})
	if err != nil {
		return err
	}
	requests := make([]script.Position, len(places))
	for i, p := range places {
		requests[i] = p.position(status.Now)
	}
	replies, err := script.Join.RunAll(l.Runner(), requests)
	for i, reply := range replies {
		l.announce(ctx, places[i].Ref.Queue, reply.FirstOfClass)
	}
	return err
}

// RetireLegacy deletes the keys of a line in format version 1, if it has no places left.
func (l *Line) RetireLegacy(ctx context.Context) error {
	for {
		if reply, err := script.Retire.Run(ctx, l.Runner(), script.None{}); !reply.More {
			return err
		}
	}
}
