//go:build unix

package integration

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// redisWithFakeTime starts a Redis whose clock follows some of libfaketime's variables.
func redisWithFakeTime(t *testing.T, env ...string) *testredis.Server {
	libraries, _ := filepath.Glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
	if len(libraries) == 0 {
		testredis.Missing(t, "libfaketime")
	}
	// libc's allocator goes before jemalloc, which reads the clock as it starts and would deadlock.
	return testredis.StartIn(t, append(env, "LD_PRELOAD="+libraries[0]+" libc.so.6", "DONT_FAKE_MONOTONIC=1")...)
}

func TestRedisClockStepsBack(t *testing.T) {
	t.Parallel()
	offset := rig.WriteFile(t, "offset", "+0")
	server := redisWithFakeTime(t, "FAKETIME_TIMESTAMP_FILE="+offset, "FAKETIME_CACHE_DURATION=1")
	f := newFleet(t, server.URL(), 2)
	backlog(f)
	rig.Must(t, os.Rename(rig.WriteFile(t, "next", "-1h"), offset))
	testredis.Eventually(t, time.Minute, "the clock has stepped", func() bool { return time.Since(f.Redis.Time(t.Context()).Val()) > 59*time.Minute })
	drains(t, f, 0)
}
