package broker

import (
	"context"
	_ "embed"
	"math"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

// If the reply to a dequeue is lost, its task is active and nobody has it. asynq
// takes that for a crash: it waits a minute or two, and spends a retry. So each
// server adds a fraction of its own to the expiry of the leases that it takes,
// and puts back the tasks that bear it and that it never got.

var (
	//go:embed unstrand.lua
	unstrandSource string
	unstrandScript = redis.NewScript(unstrandSource)
)

const (
	sweepEvery = 3 * time.Second
	// strandedAfter is longer than asynq takes to renew a lease, which erases
	// its tag. So two servers that drew the same tag take nothing from each other.
	strandedAfter = 8 * time.Second
	// tags is how many fractions a float64 holds exactly beside a Unix time.
	tags = 1 << 20
)

func newTag() float64 { return float64(1+rand.IntN(tags-1)) / tags }

func (c *Conn) sweep() {
	for c.wait(sweepEvery, nil) {
		for _, queue := range c.options.Queues {
			c.unstrand(context.Background(), queue, time.Now().Add(leaseTime-strandedAfter))
		}
	}
}

// unstrand looks at the leases that expire by a time. After an error, the next sweep tries again.
func (c *Conn) unstrand(ctx context.Context, queue string, by time.Time) {
	leases := c.ZRangeByScoreWithScores(ctx, queueKey(queue, "lease"), &redis.ZRangeBy{Min: "-inf", Max: strconv.FormatInt(by.Unix(), 10)}).Val()
	for _, lease := range leases {
		id, _ := lease.Member.(string)
		if task := (Ref{Queue: queue, ID: id}); lease.Score-math.Floor(lease.Score) == c.tag && !c.has(task) {
			keys := []string{taskKey(task), queueKey(queue, "active"), queueKey(queue, "lease"), queueKey(queue, "pending")}
			unstrandScript.Run(ctx, c.UniversalClient, keys, id, lease.Score, time.Now().UnixNano())
		}
	}
}

// has also waits for a dequeue whose reply is on its way.
func (c *Conn) has(t Ref) bool {
	c.taking.Lock()
	defer c.taking.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	_, running := c.running[t]
	return running || c.ending[t] > 0
}
