package policies_test

import (
	"context"
	"fmt"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/policies"
)

func ExampleLoad() {
	policy, err := policies.Load("../examples/configs/openai.yaml", "openai")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(policy.Name, policy.Limits[0].Name)
	// Output: openai requests
}

func ExamplePublished() {
	ctx := context.Background()
	limiter, err := policies.Published(ctx, redis.NewClient(&redis.Options{Addr: "localhost:6379"}), "openai")
	if err != nil {
		log.Fatal(err)
	}
	level, err := limiter.Level(ctx, "per-user", "acme")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("acme has %d of %d left\n", level.Remaining, level.Capacity)
}
