// Generate paces AI calls by tokens. Each task is charged the most that it may
// use, and is settled at what it did use, so the refund goes to those that wait.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const maxTokens = 1000

// complete stands in for a model.
func complete(prompt string) (text string, tokens int64) {
	time.Sleep(50 * time.Millisecond)
	return "a haiku about " + prompt, 100
}

func generate(ctx context.Context, task *asynq.Task) error {
	text, tokens := complete(string(task.Payload()))
	throttle.Settle(ctx, throttle.Cost{"tokens": tokens})
	_, err := task.ResultWriter().Write([]byte(text))
	return err
}

func main() {
	store, err := miniredis.Run() // stands in for your Redis
	check(err)
	rdb := redis.NewClient(&redis.Options{Addr: store.Addr()})
	limiter, err := throttle.New(rdb, throttle.Policy{Name: "model", Limits: []throttle.Limit{
		{Name: "requests", Rate: throttle.PerMinute(600)},
		{Name: "tokens", Rate: throttle.PerMinute(2000), Unit: "tokens"},
	}})
	check(err)

	ctx, start := context.Background(), time.Now()
	server := worker.NewServer(rdb, worker.Config{})
	server.Handle("generate", limiter, asynq.HandlerFunc(generate))
	go func() { check(server.Run(ctx)) }()

	client := worker.NewClient(rdb, worker.ClientOptions{})
	var tasks []*asynq.TaskInfo
	for _, prompt := range []string{"rain", "locks", "tides", "weirs", "mills", "frost", "reeds", "eels"} {
		info, err := client.Enqueue(ctx, worker.Task{
			Type: "generate", Payload: []byte(prompt),
			Policy: "model", Request: throttle.Request{Cost: throttle.Cost{"tokens": maxTokens}},
		})
		check(err)
		tasks = append(tasks, info)
	}
	for _, info := range tasks {
		text, err := client.Wait(ctx, info.Queue, info.ID)
		check(err)
		fmt.Println(string(text))
	}
	fmt.Printf("That took %.1f s. At their estimates, the tasks would have taken 3 minutes.\n", time.Since(start).Seconds())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
