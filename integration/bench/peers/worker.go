package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
)

type throttled time.Duration

func (throttled) Error() string { return "throttled" }

// work is the usual recipe: ask the limiter, and if it says no, have asynq retry
// the task at no cost. It polls every 100 ms, which is the recipe at its best.
func work(rdb *redis.Client) error {
	b := baseline{rdb, redis_rate.NewLimiter(rdb), &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 32}}}
	server := asynq.NewServerFromRedisClient(rdb, asynq.Config{
		Concurrency: 32, LogLevel: asynq.FatalLevel,
		TaskCheckInterval: 100 * time.Millisecond, DelayedTaskCheckInterval: 100 * time.Millisecond,
		IsFailure: func(err error) bool { return !errors.As(err, new(throttled)) },
		RetryDelayFunc: func(n int, err error, task *asynq.Task) time.Duration {
			if wait, ok := errors.AsType[throttled](err); ok {
				return time.Duration(wait)
			}
			return asynq.DefaultRetryDelayFunc(n, err, task)
		},
	})
	fmt.Println("ready")
	return server.Run(b)
}

type baseline struct {
	rdb     *redis.Client
	limiter *redis_rate.Limiter
	client  *http.Client
}

func (b baseline) ProcessTask(ctx context.Context, task *asynq.Task) error {
	answer, err := b.limiter.Allow(ctx, "api", redis_rate.Limit{Rate: *rate, Burst: *burst, Period: time.Second})
	if err != nil {
		return err
	} else if answer.Allowed > 0 {
		return b.call(task)
	} else if !*jitter {
		return throttled(answer.RetryAfter)
	}
	id, _ := asynq.GetTaskID(ctx)
	step := min(500*time.Millisecond<<min(b.rdb.HIncrBy(ctx, "deferrals", id, 1).Val()-1, 10), time.Minute)
	return throttled(answer.RetryAfter + step/2 + rand.N(step))
}

func (b baseline) call(task *asynq.Task) error {
	var payload struct{ Body json.RawMessage }
	if err := json.Unmarshal(task.Payload(), &payload); err != nil {
		return err
	}
	resp, err := b.client.Post(*api+"/call", "application/json", bytes.NewReader(payload.Body))
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	_, err = io.Copy(io.Discard, resp.Body)
	if resp.StatusCode == http.StatusTooManyRequests {
		seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
		return throttled(time.Duration(seconds) * time.Second)
	}
	return err
}
