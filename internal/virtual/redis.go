package virtual

import (
	"context"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// expireEvery is how far the keys' expiry may lag behind the clock. Each step of it walks every key.
const expireEvery = 100 * time.Millisecond

// Redis is the world's one server, and the faults of the way to it.
type Redis struct {
	// Client is the test's own. Its calls meet no faults, and are not in the history.
	Client *redis.Client
	// Faults is the share of calls that meet each fault.
	Faults Faults
	// MaxLatency is the longest that a request or a reply is on its way.
	MaxLatency time.Duration
	// Patch, if set, changes the source of each script that is sent.
	Patch *strings.Replacer
	// OnCommand, if set, is told the arguments of each command of the core, just after Redis has run it.
	OnCommand func(args []string)

	world     *World
	server    *miniredis.Miniredis
	downUntil time.Time

	mu        sync.Mutex
	expiredAt time.Time
	// patched maps a script's hash to that of its patched source.
	patched map[string]string
}

// Faults are shares from 0 to 1.
type Faults struct {
	// LostRequests never reach Redis, and LostReplies are of calls that Redis has run. Both end in an error.
	LostRequests, LostReplies float64
	// Repeats run twice, as when go-redis sends a request again after its reply was lost.
	Repeats float64
}

func clientOptions(dial func(context.Context, string, string) (net.Conn, error)) *redis.Options {
	return &redis.Options{
		Dialer: dial, Protocol: 2, DisableIdentity: true, MaxRetries: -1, PoolSize: 1000,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
}

func newRedis(w *World) *Redis {
	r := &Redis{world: w, server: miniredis.NewMiniRedis(), expiredAt: time.Now(), patched: map[string]string{}}
	r.Client = redis.NewClient(clientOptions(func(context.Context, string, string) (net.Conn, error) { return r.server.Dial() }))
	return r
}

func (r *Redis) close() {
	_ = r.Client.Close() // a pipe cannot fail to close
	r.server.Close()
}

// Restart takes Redis away for a time. It comes back with its keys, as from an append-only file, and without its scripts.
func (r *Redis) Restart(d time.Duration) {
	r.world.Note("Redis is away for %v", d)
	r.downUntil = time.Now().Add(d)
	r.Client.ScriptFlush(context.Background())
}

// Lasting lists the keys that match a pattern and have no expiry.
func (r *Redis) Lasting(pattern string) (keys []string) {
	for _, key := range r.Client.Keys(context.Background(), pattern).Val() {
		if r.server.TTL(key) == 0 {
			keys = append(keys, key)
		}
	}
	return keys
}

// run has Redis run some commands, with nothing between them.
func (r *Redis) run(cmds []redis.Cmder) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if behind := time.Since(r.expiredAt); behind >= expireEvery {
		r.server.FastForward(behind)
		r.expiredAt = time.Now()
	}
	for _, cmd := range cmds {
		if cmd.Name() != "multi" && cmd.Name() != "exec" {
			r.patch(cmd)
			_ = r.Client.Process(context.Background(), cmd) // the command keeps its error
		}
	}
}

func (r *Redis) patch(cmd redis.Cmder) {
	if r.Patch == nil {
		return
	}
	args := cmd.Args()
	switch cmd.Name() {
	case "eval":
		source := args[1].(string)
		patched := r.Patch.Replace(source)
		r.patched[redis.NewScript(source).Hash()] = redis.NewScript(patched).Hash()
		args[1] = patched
	case "evalsha":
		if hash, known := r.patched[args[1].(string)]; known {
			args[1] = hash
		}
	}
}
