// Command peers is the part of the benchmark that needs redis_rate.
package main

import (
	"flag"
	"log"
	"os"

	"github.com/redis/go-redis/v9"
)

var (
	redisURL = flag.String("redis", "", "the Redis's URL")
	api      = flag.String("api", "", "worker and proxy: the API's URL")
	listen   = flag.String("listen", "", "proxy: its address")
	rate     = flag.Int("rate", 0, "worker: calls a second")
	burst    = flag.Int("burst", 0, "worker: the bucket's size")
	jitter   = flag.Bool("jitter", false, "worker: add exponential jitter to the retry-after")
	callers  = flag.Int("callers", 1, "decide: goroutines")
	keys     = flag.Int("keys", 1, "decide: different keys")
)

func main() {
	roles := map[string]func(*redis.Client) error{"worker": work, "decide": decide, "proxy": proxy}
	if len(os.Args) < 2 || roles[os.Args[1]] == nil {
		log.Fatal("usage: peers worker|decide|proxy FLAGS")
	}
	_ = flag.CommandLine.Parse(os.Args[2:]) // it exits on an error
	options, err := redis.ParseURL(*redisURL)
	if err == nil {
		options.PoolSize = 64
		err = roles[os.Args[1]](redis.NewClient(options))
	}
	if err != nil {
		log.Fatal(err)
	}
}
