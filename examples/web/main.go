// Web is a "generate with AI" endpoint for many users. Each may ask twice a
// minute; what they ask for is enqueued, and takes turns at the provider's quota.
//
// It plays two users against itself. With -listen it serves instead:
//
//	curl -i -H 'X-User: acme' -d 'a prompt' localhost:8080/generate
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/hibiken/asynq"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/httplimit"
	"github.com/sluice/sluice/worker"
)

// user stands in for your authentication.
var user = httplimit.ByHeader("X-User")

func main() {
	listen := flag.String("listen", "", "serve on this address, such as localhost:8080")
	flag.Parse()
	store, err := miniredis.Run() // stands in for your Redis
	check(err)
	rdb := redis.NewClient(&redis.Options{Addr: store.Addr()})

	provider, err := throttle.New(rdb, throttle.Policy{Name: "provider", Limits: []throttle.Limit{
		{Name: "requests", Rate: throttle.PerMinute(300)},
	}})
	check(err)
	server := worker.NewServer(rdb, worker.Config{})
	server.Handle("generate", provider, asynq.HandlerFunc(func(_ context.Context, task *asynq.Task) error {
		_, err := task.ResultWriter().Write(fmt.Appendf(nil, "a story about %s\n", task.Payload()))
		return err
	}))
	go func() { check(server.Run(context.Background())) }()

	door, err := throttle.New(rdb, throttle.Policy{Name: "door", Limits: []throttle.Limit{
		{Name: "per-user", Rate: throttle.PerMinute(2), Burst: 2, Per: throttle.PerTenant},
	}})
	check(err)
	site := routes(worker.NewClient(rdb, worker.ClientOptions{}), door)
	if *listen != "" {
		log.Fatal((&http.Server{Addr: *listen, Handler: site, ReadHeaderTimeout: time.Minute}).ListenAndServe())
	}
	play(site)
}

func routes(client *worker.Client, door *throttle.Limiter) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /generate", httplimit.New(door, user)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		prompt, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		info, err := client.Enqueue(r.Context(), worker.Task{
			Type: "generate", Payload: prompt, Policy: "provider", Request: throttle.Request{Tenant: user(r)},
		})
		if err != nil {
			http.Error(w, "try again later", http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Location", "/results/"+info.ID)
		w.WriteHeader(http.StatusAccepted)
	})))
	mux.HandleFunc("GET /results/{id}", func(w http.ResponseWriter, r *http.Request) {
		text, err := client.Wait(r.Context(), "default", r.PathValue("id"))
		if err != nil {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = w.Write(text)
	})
	return mux
}

func play(site http.Handler) {
	var results []string
	for _, name := range []string{"acme", "acme", "acme", "acme", "globex"} {
		r, w := httptest.NewRequest(http.MethodPost, "/generate", strings.NewReader(name)), httptest.NewRecorder()
		r.Header.Set("X-User", name)
		site.ServeHTTP(w, r)
		fmt.Printf("%s: %d, RateLimit: %s\n", name, w.Code, w.Header().Get("RateLimit"))
		if w.Code == http.StatusAccepted {
			results = append(results, w.Header().Get("Location"))
		}
	}
	for _, path := range results {
		w := httptest.NewRecorder()
		site.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Print(w.Body)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
