// Adopt adds Sluice to a service that already runs asynq. The service keeps its
// server, mux, config and producers; the lines marked "new" are the whole change.
package main

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func main() {
	store, err := miniredis.Run() // stands in for your Redis
	check(err)
	rdb := redis.NewClient(&redis.Options{Addr: store.Addr()})

	var unsent sync.WaitGroup
	sendEmail := asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		defer unsent.Done()
		fmt.Printf("%s sent %s\n", time.Now().Format("05.0"), task.Payload())
		return nil
	})
	config := asynq.Config{
		LogLevel: asynq.WarnLevel,
		ErrorHandler: asynq.ErrorHandlerFunc(func(_ context.Context, _ *asynq.Task, err error) {
			fmt.Println("a real failure:", err)
		}),
	}

	limiter, err := throttle.New(rdb, throttle.Policy{Name: "email", Limits: []throttle.Limit{ // new
		{Name: "requests", Rate: throttle.PerSecond(5), Burst: 1}, // new
	}}) // new
	check(err)                                      // new
	pacer := worker.NewPacer(rdb, worker.Options{}) // new

	mux := asynq.NewServeMux()
	mux.Handle("email:send", pacer.Wrap(limiter, sendEmail)) // new: was sendEmail
	server := asynq.NewServer(pacer.Adopt(config))           // new: was (redisOptions, config)
	check(server.Start(mux))

	producer := asynq.NewClientFromRedisClient(rdb)
	for i := range 10 {
		unsent.Add(1)
		_, err := producer.Enqueue(asynq.NewTask("email:send", fmt.Appendf(nil, "email %d", i+1)), asynq.MaxRetry(0))
		check(err)
	}
	unsent.Wait()
	server.Shutdown()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
