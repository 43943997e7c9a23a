// Command steps runs a task that makes two paced calls. The second fails once,
// and the retry does not pay for the first again.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"

	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/embedded"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// calls counts what stands in for two APIs.
var calls = map[string]int{}

func transcribe(_ context.Context, audio string) (string, error) {
	calls["transcribe"]++
	return "the words of " + audio, nil
}

func summarise(_ context.Context, text string) (string, error) {
	calls["summarise"]++
	if calls["summarise"] == 1 {
		return "", errors.New("try again")
	}
	return "a summary of " + text, nil
}

func handler(chat *throttle.Limiter) asynq.HandlerFunc {
	return func(ctx context.Context, task *asynq.Task) error {
		// The task's own turn pays for this call. Once it has succeeded, it never runs again.
		text, err := worker.Step(ctx, "transcribe", func(ctx context.Context) (string, error) {
			return transcribe(ctx, string(task.Payload()))
		})
		if err != nil {
			return err
		}
		// The second call stands in another API's line. If that is long, the task is deferred.
		permit, err := chat.Wait(ctx, throttle.Request{})
		if err != nil {
			return err
		}
		summary, err := summarise(permit.Context(ctx), text)
		if err := errors.Join(err, permit.Done(ctx)); err != nil {
			return err
		}
		_, err = io.WriteString(task.ResultWriter(), summary)
		return err
	}
}

func main() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	store, err := embedded.Start()
	check(err)
	options, err := redis.ParseURL(store.URL)
	check(err)
	rdb, limits := redis.NewClient(options), []throttle.Limit{{Name: "requests", Rate: throttle.PerMinute(500)}}
	audio, err := throttle.New(rdb, throttle.Policy{Name: "audio", Limits: limits})
	check(err)
	chat, err := throttle.New(rdb, throttle.Policy{Name: "chat", Limits: limits})
	check(err)

	server := worker.NewServer(rdb, worker.Config{Options: worker.Options{Logger: zap.NewNop()}})
	server.Handle("summarise", audio, handler(chat))
	go func() { check(server.Run(ctx)) }()

	client := worker.NewClient(rdb, worker.ClientOptions{})
	info, err := client.Enqueue(ctx, worker.Task{Type: "summarise", Payload: []byte("talk.mp3")})
	check(err)
	result, err := client.Wait(ctx, info.Queue, info.ID)
	check(err)
	fmt.Printf("%s, after %v\n", result, calls)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
