package workertest_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
	"github.com/sluice/sluice/worker/workertest"
)

func ExampleRun() {
	limiter, err := throttle.NewLocal(throttle.Policy{Name: "model", Limits: []throttle.Limit{
		{Name: "tokens", Rate: throttle.Rate{N: 1000, Period: 10 * time.Hour}, Unit: "tokens"},
	}})
	if err != nil {
		log.Fatal(err)
	}
	handler := asynq.HandlerFunc(func(ctx context.Context, _ *asynq.Task) error {
		throttle.Settle(ctx, throttle.Cost{"tokens": 300})
		return nil
	})

	task := worker.Task{Type: "generate", Request: throttle.Request{Cost: throttle.Cost{"tokens": 600}}}
	for range 3 {
		outcome := workertest.Run(context.Background(), limiter, handler, task)
		fmt.Println(outcome.Ran, outcome.Deferred, outcome.Probe.RetryAfter.Round(time.Hour))
	}
	// Output:
	// true false 0s
	// true false 0s
	// false true 2h0m0s
}
