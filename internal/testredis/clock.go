package testredis

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

// Frozen is a Redis whose clock, as scripts see it, moves only when told to.
type Frozen struct {
	Client redis.UniversalClient

	now time.Time
	set func(now time.Time, step time.Duration)
}

// Now is the server's time.
func (f *Frozen) Now() time.Time { return f.now }

// Advance moves the clock, backwards if d is negative.
func (f *Frozen) Advance(d time.Duration) {
	f.now = f.now.Add(d)
	f.set(f.now, d)
}

// Epoch is where frozen clocks start: where testing/synctest's does.
var Epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// FrozenMini returns a miniredis whose keys expire by the frozen clock.
func FrozenMini(t *testing.T) *Frozen {
	server := miniredis.RunT(t)
	f := &Frozen{Client: Connect(t, server.Addr()), now: Epoch, set: func(now time.Time, step time.Duration) {
		server.SetTime(now)
		server.FastForward(max(step, 0))
	}}
	f.Advance(0)
	return f
}

// FrozenReal returns a real Redis. Its keys outlive the test, since expiry
// follows the real clock.
func FrozenReal(t *testing.T) *Frozen {
	rdb := Start(t).Client()
	f := &Frozen{Client: WithClock(rdb), now: Epoch, set: func(now time.Time, _ time.Duration) {
		Do(t, rdb, "MSET", "clock:s", strconv.FormatInt(now.Unix(), 10), "clock:us", strconv.Itoa(now.Nanosecond()/1000))
	}}
	f.Advance(0)
	return f
}

// OnBoth runs a test on miniredis and on a real Redis.
func OnBoth(t *testing.T, test func(*testing.T, *Frozen)) {
	t.Run("miniredis", func(t *testing.T) { test(t, FrozenMini(t)) })
	t.Run("redis", func(t *testing.T) { test(t, FrozenReal(t)) })
}

const clockPrologue = `local real = redis
local redis = {call = function(command, ...)
  local args = {...}
  if command == 'TIME' then return real.call('MGET', 'clock:s', 'clock:us') end
  if command == 'PEXPIRE' or command == 'SET' and args[#args - 1] == 'PX' then
    args[#args] = string.format('%d', args[#args] + 3600000)
  end
  return real.call(command, unpack(args))
end}
`

// WithClock has a client's scripts read the time from the keys clock:s and clock:us.
func WithClock(rdb *redis.Client) redis.UniversalClient { return &clocked{Client: rdb} }

type clocked struct {
	*redis.Client
	scripts sync.Map // the original's hash to the *redis.Script with the prologue
}

func (c *clocked) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	if script, ok := c.scripts.Load(sha); ok {
		return script.(*redis.Script).Run(ctx, c.Client, keys, args...)
	}
	return c.Client.EvalSha(ctx, sha, keys, args...)
}

func (c *clocked) Eval(ctx context.Context, source string, keys []string, args ...any) *redis.Cmd {
	script := redis.NewScript(clockPrologue + source)
	c.scripts.Store(redis.NewScript(source).Hash(), script)
	return script.Run(ctx, c.Client, keys, args...)
}
