package monitor_test

import (
	"context"
	"fmt"
	"log"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/monitor"
	"github.com/sluice/sluice/worker"
)

func ExampleRead() {
	all, err := monitor.Read(context.Background(), redis.NewClient(&redis.Options{Addr: "localhost:6379"}))
	if err != nil {
		log.Fatal(err)
	}
	for _, s := range all {
		fmt.Printf("%s: %s, %d in line, done in about %s\n", s.Policy, s.State, s.Waiting, s.Drain)
	}
}

func ExampleMonitor() {
	ctx, rdb := context.Background(), redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	m := monitor.New(ctx, rdb)
	prometheus.MustRegister(m)
	http.Handle("/metrics", promhttp.Handler())
	http.Handle("/sluice/", http.StripPrefix("/sluice", m))

	server := worker.NewServer(rdb, worker.Config{Options: worker.Options{Observer: m}})
	// Add your handlers to the server, and serve HTTP as you do now.
	log.Fatal(server.Run(ctx))
}
