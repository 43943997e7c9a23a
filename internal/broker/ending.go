package broker

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// end runs one of asynq's scripts that end an attempt.
func (c *Conn) end(ctx context.Context, kind scriptKind, queue string, script *redis.Script, keys []string, args []any) *redis.Cmd {
	id, _ := args[0].(string)
	task := Ref{Queue: queue, ID: id}
	a, back := c.finish(task)
	if a == nil {
		// asynq's recoverer ends a task that a server without Sluice had dropped, unless it has moved on.
		return c.write(ctx, &Attempt{Ref: task}, script, keys, args, alongside{end: endPutBack})
	}
	defer c.release(a)
	ctx = context.WithoutCancel(ctx)
	if message, _ := args[min(1, len(args)-1)].([]byte); kind == fail && !back.IsZero() {
		return c.writeDeferral(ctx, a, message, back)
	}
	if kind == finish && a.dropsPayload {
		args = withoutPayload(args)
	}
	var also alongside
	if kind == fail {
		also = c.ofFailure(a, slices.Contains(keys, queueKey(queue, "archived")))
	}
	return c.untilAnswered(func() *redis.Cmd { return c.write(ctx, a, script, keys, args, also) })
}

// How an attempt ends whose task may run again, as lua/fence.lua names that.
const (
	endPutBack  = "put back"
	endRetried  = "retried"
	endArchived = "archived"
)

// alongside is what the fence changes of a task, in the same step as the script behind it.
type alongside struct {
	// end is empty unless the script ends an attempt whose task may run again.
	end    string
	note   []byte
	tenant string
}

func (c *Conn) ofFailure(a *Attempt, isArchived bool) alongside {
	c.mu.Lock()
	defer c.mu.Unlock()
	if isArchived {
		return alongside{endArchived, a.noteOnFailure, a.tenant}
	}
	return alongside{end: endRetried, tenant: a.tenant}
}

// withoutPayload takes the payload out of the message among a script's arguments. Only the script that keeps a completed task has one.
func withoutPayload(args []any) []any {
	args = slices.Clone(args)
	for i, arg := range args {
		if message, isMessage := arg.([]byte); isMessage {
			args[i] = without(message, fieldPayload)
		}
	}
	return args
}

func (c *Conn) writeDeferral(ctx context.Context, a *Attempt, message []byte, back time.Time) *redis.Cmd {
	keys := append([]string{taskKey(a.Ref)}, queueKeys(a.Ref.Queue, "active", "lease", "retry")...)
	return c.untilAnswered(func() *redis.Cmd {
		return c.write(ctx, a, deferScript, keys, []any{a.Ref.ID, message, back.Unix()}, alongside{end: endPutBack})
	})
}

// write runs a fenced script. If the attempt is no longer this server's, the script does nothing, which is no error.
func (c *Conn) write(ctx context.Context, a *Attempt, script *redis.Script, keys []string, args []any, also alongside) *redis.Cmd {
	keys = append(slices.Clip(keys), taskKey(a.Ref), queueKey(a.Ref.Queue, "lease"))
	args = append(slices.Clip(args), a.Ref.ID, a.owner, also.end, string(also.note), also.tenant)
	cmd := c.endings.send(ctx, func(ctx context.Context, via redis.Scripter) *redis.Cmd {
		return script.EvalSha(ctx, via, keys, args...)
	})
	if redis.HasErrorPrefix(cmd.Err(), "NOSCRIPT") {
		return script.Eval(ctx, c.UniversalClient, keys, args...)
	}
	return cmd
}

var errAttemptEnded = errors.New("the task's attempt has ended")

// writeField runs a fenced script that writes to a task's hash, and returns its number. It waits for Redis.
func (c *Conn) writeField(ctx context.Context, a *Attempt, script *redis.Script, args ...any) (int, error) {
	cmd := c.untilAnswered(func() *redis.Cmd {
		return c.write(context.WithoutCancel(ctx), a, script, []string{taskKey(a.Ref)}, args, alongside{})
	})
	if cmd.Val() == "FENCED" {
		return 0, errAttemptEnded
	}
	return cmd.Int()
}

// untilAnswered repeats a write until Redis answers it. Once the server is shutting
// down, it tries for only a few seconds more.
func (c *Conn) untilAnswered(write func() *redis.Cmd) *redis.Cmd {
	for delay, lastTries := 20*time.Millisecond, 5; ; delay = min(2*delay, time.Second/2) {
		cmd := write()
		err := cmd.Err()
		if err == nil || errors.Is(err, redis.ErrClosed) || lastTries == 0 ||
			strings.Contains(err.Error(), "NOT FOUND") || strings.Contains(err.Error(), "INTERNAL") {
			return cmd
		}
		if c.stopping.Load() {
			lastTries--
		}
		_ = c.sched.Sleep(context.Background(), delay)
	}
}
