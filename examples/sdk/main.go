// Sdk paces a handler that calls OpenAI through its own SDK. It is a module of
// its own, so run it with: go -C examples/sdk run .
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/alicebob/miniredis/v2"
	"github.com/hibiken/asynq"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
	"github.com/sluice/sluice/worker"
)

// generate returns the handler. Its errors go back as they are: Sluice finds a refusal in them.
func generate(limiter *throttle.Limiter, baseURL string) asynq.HandlerFunc {
	client := openai.NewClient(
		option.WithBaseURL(baseURL), option.WithAPIKey("not-a-real-key"),
		option.WithHTTPClient(&http.Client{Transport: &upstream.Transport{Limiter: limiter, Dialect: upstream.OpenAI()}}),
		option.WithMaxRetries(0), // the SDK would otherwise retry behind the fleet's back
	)
	return func(ctx context.Context, task *asynq.Task) error {
		reply, err := client.Chat.Completions.New(ctx, openai.ChatCompletionNewParams{
			Model: "gpt-4o-mini", MaxCompletionTokens: openai.Int(500),
			Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(string(task.Payload()))},
		})
		if err != nil {
			return err
		}
		_, err = task.ResultWriter().Write([]byte(reply.Choices[0].Message.Content))
		return err
	}
}

func main() {
	api := httptest.NewServer(busyAtFirst(`{"choices":[{"message":{"content":"Rain on the lock gate."}}],"usage":{"total_tokens":30}}`))
	defer api.Close()
	store, err := miniredis.Run() // stands in for your Redis
	check(err)
	rdb := redis.NewClient(&redis.Options{Addr: store.Addr()})
	limiter, err := throttle.New(rdb, throttle.Policy{Name: "openai", Limits: []throttle.Limit{
		{Name: "requests", Rate: throttle.PerMinute(500)},
		{Name: "tokens", Rate: throttle.PerMinute(200_000), Unit: upstream.Tokens},
	}})
	check(err)

	ctx := context.Background()
	server := worker.NewServer(rdb, worker.Config{})
	server.Handle("generate", limiter, generate(limiter, api.URL))
	go func() { check(server.Run(ctx)) }()

	// The task has no retries, and outlives the 429 all the same.
	client := worker.NewClient(rdb, worker.ClientOptions{})
	info, err := client.Enqueue(ctx, worker.Task{Type: "generate", Payload: []byte("Write about rain.")}, asynq.MaxRetry(0))
	check(err)
	text, err := client.Wait(ctx, info.Queue, info.ID)
	check(err)
	fmt.Println(string(text))
}

// busyAtFirst stands in for the provider. It turns the first call away.
func busyAtFirst(reply string) http.HandlerFunc {
	var calls atomic.Int64
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if calls.Add(1) == 1 {
			w.Header().Set("Retry-After-Ms", "200")
			http.Error(w, `{"error":{"code":"rate_limit_exceeded"}}`, http.StatusTooManyRequests)
			return
		}
		_, _ = io.WriteString(w, reply)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
