package remote

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
)

// This file lets the status say why some jobs' polls keep failing, though nothing holds the line of polls.

func failingKey(policy *line.Line) string {
	return script.RecordsPrefix(policy.Spec().Name) + "failing-poll"
}

// noteFailing stores a poll's error until somewhat after the job's next poll.
func (t *Task) noteFailing(ctx context.Context, cause error, next time.Duration) {
	if rdb := t.attempt.Policy.Runner().Redis(); rdb != nil {
		rdb.Set(ctx, failingKey(t.attempt.Policy), fmt.Sprintf("%.500v", cause), next+stopGrace) // it is only for the status
	}
}

// FailingPoll returns the latest error of a job whose polls keep failing, or "".
func FailingPoll(ctx context.Context, policy *line.Line) (string, error) {
	text, err := policy.Runner().Redis().Get(ctx, failingKey(policy)).Result()
	if errors.Is(err, redis.Nil) {
		return "", nil
	}
	return text, err
}
