package dispatch

import (
	"context"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
)

// warnOfEviction logs a warning if Redis may drop keys when it is full. Limits' keys
// have an expiry, so the volatile policies take them too.
func warnOfEviction(ctx context.Context, rdb redis.UniversalClient, log *zap.Logger) {
	check := func(ctx context.Context, node redis.UniversalClient) {
		memory := redis.NewInfoCmd(ctx, "info", "memory")
		if node.Process(ctx, memory) != nil {
			return // INFO may be denied, and this is only advice
		}
		policy := memory.Item("Memory", "maxmemory_policy")
		if policy != "" && policy != "noeviction" && memory.Item("Memory", "maxmemory") != "0" {
			log.Warn("Redis may evict tasks and limits when it is full: set maxmemory-policy to noeviction", zap.String("maxmemory-policy", policy))
		}
	}
	if cluster, ok := rdb.(*redis.ClusterClient); ok {
		_ = cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error {
			check(ctx, node)
			return nil
		})
		return
	}
	check(ctx, rdb)
}
