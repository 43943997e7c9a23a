package throttle

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/limit"
)

// Level is how much of a limit is left, in its own unit.
type Level struct {
	Remaining, Capacity int64
	// ResetAfter is the time until it is full again, if nothing more is used.
	ResetAfter time.Duration
}

// Level reads one limit, with any override in force. For a limit with a key,
// value names the tenant or model; else it is empty. It charges nothing.
func (l *Limiter) Level(ctx context.Context, name, value string) (Level, error) {
	found, index, err := l.find(name, value)
	if err != nil {
		return Level{}, err
	}
	status, err := l.core().Status(ctx, limit.RequestFor(found.Per, value))
	if err != nil {
		return Level{}, err
	}
	level := status.Levels[index]
	return Level{level.Remaining, level.Burst, level.ResetAfter}, nil
}
