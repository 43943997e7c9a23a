package simulation

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/memstore"
)

// fault is a change to the script's source, which puts a known fault back.
type fault struct{ right, wrong string }

var scripts sync.Map // by fault and hash

// store is a Redis inside the virtual clock, which the simulated processes share.
type store struct {
	redis.UniversalClient
	machine *memstore.Machine
	fault   fault
	// announced tells idle workers of a new line, as their polling would.
	announced func()
}

func (s *store) EvalSha(ctx context.Context, sha string, keys []string, args ...any) *redis.Cmd {
	script, known := scripts.Load(s.fault.wrong + sha)
	if !known {
		return redis.NewCmdResult(nil, redis.ErrNoScript)
	}
	texts := make([]string, len(args))
	for i, arg := range args {
		texts[i] = *arg.(*string)
	}
	return redis.NewCmdResult(s.machine.Run(script.(memstore.Script), keys, texts))
}

func (s *store) Eval(ctx context.Context, source string, keys []string, args ...any) *redis.Cmd {
	if !strings.Contains(source, s.fault.right) {
		panic("the script no longer has: " + s.fault.right)
	}
	script, err := memstore.Compile(strings.Replace(source, s.fault.right, s.fault.wrong, 1))
	if err != nil {
		panic(err)
	}
	sha := redis.NewScript(source).Hash()
	scripts.Store(s.fault.wrong+sha, script)
	return s.EvalSha(ctx, sha, keys, args...)
}

func (s *store) HMGet(ctx context.Context, key string, fields ...string) *redis.SliceCmd {
	args, values := []any{"hmget", key}, []any{}
	for _, field := range fields {
		args, values = append(args, field), append(values, fmt.Sprint(s.machine.Number(key, field)))
	}
	cmd := redis.NewSliceCmd(ctx, args...)
	cmd.SetVal(values)
	return cmd
}

func (s *store) TxPipelined(context.Context, func(redis.Pipeliner) error) ([]redis.Cmder, error) {
	s.announced()
	return nil, nil
}
