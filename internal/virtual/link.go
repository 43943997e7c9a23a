package virtual

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/sched"
)

// link is the way from one process to Redis. It is a go-redis hook that takes the place of the connection.
type link struct{ process *Process }

func (link) DialHook(next redis.DialHook) redis.DialHook { return next }

func (l link) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(_ context.Context, cmd redis.Cmder) error { return l.send([]redis.Cmder{cmd}) }
}

func (l link) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(_ context.Context, cmds []redis.Cmder) error { return l.send(cmds) }
}

// send makes one round trip, and returns the first error of its commands.
func (l link) send(cmds []redis.Cmder) error {
	var err error
	if l.process.world.isDriving() && !isServerState(cmds) {
		err = l.roundTrip(cmds)
	} else {
		err = l.sendInBackground(cmds)
	}
	for _, cmd := range cmds {
		if err != nil {
			cmd.SetErr(err)
		}
	}
	for _, cmd := range cmds {
		if cmd.Err() != nil {
			return cmd.Err()
		}
	}
	return nil
}

// isServerState reports whether asynq's heartbeat has sent these commands. It also does so as its server stops.
func isServerState(cmds []redis.Cmder) bool {
	return slices.ContainsFunc(texts(cmds[0]), func(arg string) bool {
		return strings.HasPrefix(arg, "asynq:servers") || strings.HasPrefix(arg, "asynq:workers")
	})
}

// sendInBackground is for asynq's own loops. Their calls go at once, since asynq
// sends them in the order of a map, and their order changes nothing.
func (l link) sendInBackground(cmds []redis.Cmder) error {
	p := l.process
	if !p.world.Ended() && !p.canRun() {
		p.world.park(goroutine{process: p, background: true})
	}
	if err := l.failure(); err != nil {
		return err
	}
	p.world.Redis.run(cmds)
	return nil
}

// failure says why Redis cannot be reached now, or is nil.
func (l link) failure() error {
	p := l.process
	switch {
	case p.world.Ended():
		return redis.ErrClosed
	case time.Now().Before(p.cutOffUntil), time.Now().Before(p.world.Redis.downUntil):
		return syscall.ECONNREFUSED
	}
	return nil
}

// roundTrip parks the request and then the reply, so that anything can happen on either side of Redis's work.
func (l link) roundTrip(cmds []redis.Cmder) error {
	world := l.process.world
	l.travel()
	if err := l.failure(); err != nil {
		return err
	}
	faults := world.Redis.Faults
	if world.Random.Float64() < faults.LostRequests {
		world.Note("%s loses a request", l.process.Name)
		return io.ErrUnexpectedEOF
	}
	l.deliver(cmds)
	loseReply, repeat := world.Random.Float64() < faults.LostReplies, world.Random.Float64() < faults.Repeats
	if loseReply || repeat {
		world.Note("%s loses a reply", l.process.Name)
	}
	l.travel()
	switch {
	case repeat:
		return l.roundTrip(cmds)
	case loseReply:
		return io.ErrUnexpectedEOF
	}
	return nil
}

func (l link) travel() {
	world := l.process.world
	var latency time.Duration
	if world.Redis.MaxLatency > 0 && !world.Ended() {
		latency = time.Duration(world.Random.Int64N(int64(world.Redis.MaxLatency)))
	}
	_ = sched.Of(l.process).Sleep(context.Background(), latency)
}

func (l link) deliver(cmds []redis.Cmder) {
	world := l.process.world
	world.Redis.run(cmds)
	for _, cmd := range cmds {
		if errors.Is(cmd.Err(), redis.ErrNoScript) {
			continue
		}
		args := texts(cmd)
		world.Note("%s: %s", l.process.Name, describe(cmd, args))
		if world.Redis.OnCommand != nil {
			world.Redis.OnCommand(args)
		}
	}
}

// texts returns a command's arguments. It leaves out a script's source, and asynq's
// messages, whose bytes have their headers in the order of a map.
func texts(cmd redis.Cmder) (args []string) {
	for i, arg := range cmd.Args() {
		if i == 1 && strings.HasPrefix(cmd.Name(), "eval") {
			continue
		}
		switch arg := arg.(type) {
		case []byte:
		case *string:
			args = append(args, *arg)
		default:
			args = append(args, fmt.Sprint(arg))
		}
	}
	return args
}

// describe is a command's line in the history. That of a policy's script has the reply too.
func describe(cmd redis.Cmder, args []string) string {
	firstOp := slices.IndexFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "op ") })
	if firstOp < 0 {
		return strings.Join(args, " ")
	}
	return fmt.Sprintf("%s -> %v", strings.Join(args[firstOp:], " "), cmd.(*redis.Cmd).Val())
}
