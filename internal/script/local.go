package script

import (
	"context"
	"strings"
	"sync"

	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/parse"

	"github.com/sluice/sluice/internal/memstore"
)

var compiled = sync.OnceValue(func() *lua.FunctionProto {
	chunk, err := parse.Parse(strings.NewReader(source()), "sluice")
	if err != nil {
		panic(err) // the script is embedded
	}
	proto, err := lua.Compile(chunk, "sluice")
	if err != nil {
		panic(err)
	}
	return proto
})

// localStore runs the script that Redis runs, so the two cannot drift apart.
type localStore struct {
	mu   sync.Mutex
	vm   *lua.LState
	data *memstore.Store
}

func newLocalStore() *localStore {
	s := &localStore{data: memstore.New(), vm: lua.NewState(lua.Options{SkipOpenLibs: true})}
	for _, open := range []lua.LGFunction{lua.OpenBase, lua.OpenString, lua.OpenMath} {
		s.vm.Push(s.vm.NewFunction(open))
		s.vm.Call(0, 0)
	}
	s.vm.SetGlobal("redis", s.vm.SetFuncs(s.vm.NewTable(), map[string]lua.LGFunction{"call": s.data.Call}))
	return s
}

func (s *localStore) run(_ context.Context, stateKey string, args []string) (values, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.data.Tick()
	s.vm.SetGlobal("KEYS", memstore.List(s.vm, []string{stateKey}))
	s.vm.SetGlobal("ARGV", memstore.List(s.vm, args))
	s.vm.Push(s.vm.NewFunctionFromProto(compiled()))
	if err := s.vm.PCall(0, 1, nil); err != nil {
		return nil, err
	}
	defer s.vm.Pop(1)
	table := s.vm.ToTable(-1)
	result := make(values, table.Len())
	for i := range result {
		if n, ok := table.RawGetInt(i + 1).(lua.LNumber); ok {
			result[i] = int64(n)
		} else {
			result[i] = table.RawGetInt(i + 1).String()
		}
	}
	return result, nil
}

func (s *localStore) epoch(_ context.Context, stateKey string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.data.Field(stateKey, "epoch"), nil
}
