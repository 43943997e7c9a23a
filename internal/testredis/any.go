package testredis

import (
	"flag"
	"os/exec"
	"runtime/debug"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/embedded"
)

// Installed reports whether there is a real Redis to start.
func Installed() bool {
	_, err := exec.LookPath(serverProgram())
	return err == nil
}

// AnyURL starts a Redis for a test that needs nothing special of it: a real one, or the embedded one where none is installed.
func AnyURL(t T) string {
	t.Helper()
	if Installed() {
		return Start(t).URL()
	}
	return EmbeddedURL(t)
}

// EmbeddedURL starts the embedded Redis.
func EmbeddedURL(t T) string {
	t.Helper()
	server, err := embedded.Start()
	if err != nil {
		t.Fatalf("starting the embedded Redis: %v", err)
	}
	t.Cleanup(server.Close)
	return server.URL
}

// AnyClient is AnyURL, with a client that is closed when the test ends.
func AnyClient(t T) *redis.Client {
	t.Helper()
	options, err := redis.ParseURL(AnyURL(t))
	if err != nil {
		t.Fatalf("%v", err)
	}
	rdb := redis.NewClient(options)
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// Tune sets a package's tests up for speed. Call it from TestMain.
func Tune() {
	_ = flag.Set("test.parallel", "10") // the tests mostly wait, so more run at once than there are cores
	debug.SetGCPercent(800)             // the embedded Redis's Lua machine makes much garbage, and keeps little
}
