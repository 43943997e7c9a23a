package worker_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/alicebob/miniredis/v2"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// connect stands in for your Redis.
func connect() (rdb *redis.Client, closeAll func()) {
	store, err := miniredis.Run()
	check(err)
	rdb = redis.NewClient(&redis.Options{Addr: store.Addr()})
	return rdb, func() {
		check(rdb.Close())
		store.Close()
	}
}

var policy = throttle.Policy{Name: "api", Limits: []throttle.Limit{{Name: "requests", Rate: throttle.PerMinute(500)}}}

func ExampleServer() {
	rdb, closeAll := connect()
	defer closeAll()
	limiter, err := throttle.New(rdb, policy)
	check(err)

	server := worker.NewServer(rdb, worker.Config{})
	server.Handle("greet", limiter, asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		_, err := fmt.Fprintf(task.ResultWriter(), "hello, %s", task.Payload())
		return err
	}))
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { check(server.Run(ctx)) })

	client := worker.NewClient(rdb, worker.ClientOptions{})
	info, err := client.Enqueue(ctx, worker.Task{Type: "greet", Payload: []byte("acme"), Policy: "api"})
	check(err)
	result, err := client.Wait(ctx, info.Queue, info.ID)
	fmt.Println(string(result), err)

	stop()
	running.Wait()
	// Output: hello, acme <nil>
}

func ExamplePacer() {
	rdb, closeAll := connect()
	defer closeAll()
	sent := make(chan string)
	send := asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		sent <- string(task.Payload())
		return nil
	})

	limiter, err := throttle.New(rdb, policy)
	check(err)
	pacer := worker.NewPacer(rdb, worker.Options{})
	mux := asynq.NewServeMux()
	mux.Handle("email", pacer.Wrap(limiter, send))
	server := asynq.NewServer(pacer.Adopt(asynq.Config{LogLevel: asynq.WarnLevel}))
	check(server.Start(mux))
	defer server.Shutdown()

	_, err = asynq.NewClientFromRedisClient(rdb).Enqueue(asynq.NewTask("email", []byte("from any asynq client")))
	check(err)
	fmt.Println(<-sent)
	// Output: from any asynq client
}
