// Quickstart has three workers drain a backlog against a local API that allows
// 40 calls a second, and then shows what the API saw. It needs only Go.
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/embedded"
	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const tasks, rate, burst = 400, 40, 10

var policy = throttle.Policy{Name: "demo", Limits: []throttle.Limit{
	{Name: "requests", Rate: throttle.PerSecond(rate), Burst: burst},
}}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	store, err := embedded.Start()
	if err != nil {
		return err
	}
	defer store.Close()
	options, err := redis.ParseURL(store.URL)
	if err != nil {
		return err
	}
	api := mockapi.Start(mockapi.Quota{Rate: rate, Burst: burst})
	defer api.Close()

	client := worker.NewClient(redis.NewClient(options), worker.ClientOptions{})
	for i := range tasks {
		task := worker.Task{Type: "call", Payload: fmt.Appendf(nil, `{"id": %q}`, strconv.Itoa(i))}
		if _, err := client.Enqueue(context.Background(), task); err != nil {
			return err
		}
	}
	fmt.Fprintf(os.Stderr, "%d tasks, 3 workers, and an API that allows %d calls a second.\n", tasks, rate)

	ctx, stop := context.WithCancelCause(context.Background())
	var workers sync.WaitGroup
	for range 3 {
		workers.Go(func() { stop(work(ctx, redis.NewClient(options), api.URL)) })
	}
	for seen := api.Record(); seen.Distinct() < tasks && ctx.Err() == nil; {
		time.Sleep(time.Second)
		before := len(seen.Calls)
		seen = api.Record()
		fmt.Fprintf(os.Stderr, "%4d of %d done  %3d in the last second  %d refused\n", len(seen.Calls), tasks, len(seen.Calls)-before, seen.Refused)
	}
	err = context.Cause(ctx)
	stop(nil)
	workers.Wait()

	seen := api.Record()
	fmt.Printf("The API saw %d tasks in %.1f s, %d of them twice.\nIt answered 429 to %d calls, and %.0f%% of its quota was used.\n",
		seen.Distinct(), seen.Span().Seconds(), seen.Repeats(), seen.Refused, 100*seen.Use(rate, burst))
	return err
}

// work is one worker. It shares nothing with the others but Redis.
func work(ctx context.Context, rdb *redis.Client, url string) error {
	limiter, err := throttle.New(rdb, policy)
	if err != nil {
		return err
	}
	server := worker.NewServer(rdb, worker.Config{})
	server.Handle("call", limiter, asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		resp, err := http.Post(url, "application/json", bytes.NewReader(task.Payload()))
		if err != nil {
			return err
		}
		defer func() { _ = resp.Body.Close() }()
		if resp.StatusCode == http.StatusTooManyRequests {
			return &throttle.CooldownError{Reason: resp.Status}
		}
		return nil
	}))
	return server.Run(ctx)
}
