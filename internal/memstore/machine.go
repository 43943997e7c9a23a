package memstore

import (
	"strings"
	"sync"

	lua "github.com/yuin/gopher-lua"
	"github.com/yuin/gopher-lua/parse"
)

// Script is compiled Lua, which any number of machines may run.
type Script struct{ proto *lua.FunctionProto }

// Compile reads a script.
func Compile(source string) (Script, error) {
	chunk, err := parse.Parse(strings.NewReader(source), "sluice")
	if err != nil {
		return Script{}, err
	}
	proto, err := lua.Compile(chunk, "sluice")
	return Script{proto}, err
}

// Machine runs scripts on a store of its own, one at a time, as Redis would.
type Machine struct {
	mu   sync.Mutex
	vm   *lua.LState
	data *store
}

// New returns a machine with no keys.
func New() *Machine {
	m := &Machine{data: &store{keys: map[string]*entry{}}, vm: lua.NewState(lua.Options{SkipOpenLibs: true})}
	for _, open := range []lua.LGFunction{lua.OpenBase, lua.OpenString, lua.OpenMath, lua.OpenTable} {
		m.vm.Push(m.vm.NewFunction(open))
		m.vm.Call(0, 0)
	}
	m.vm.SetGlobal("redis", m.vm.SetFuncs(m.vm.NewTable(), map[string]lua.LGFunction{"call": m.data.call}))
	return m
}

// Run returns a script's result, a list of integers and strings, as go-redis would.
func (m *Machine) Run(script Script, keys, args []string) ([]any, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.data.tick()
	m.vm.SetGlobal("KEYS", luaList(m.vm, keys))
	m.vm.SetGlobal("ARGV", luaList(m.vm, args))
	m.vm.Push(m.vm.NewFunctionFromProto(script.proto))
	if err := m.vm.PCall(0, 1, nil); err != nil {
		return nil, err
	}
	defer m.vm.Pop(1)
	table := m.vm.ToTable(-1)
	result := make([]any, table.Len())
	for i := range result {
		if n, ok := table.RawGetInt(i + 1).(lua.LNumber); ok {
			result[i] = int64(n)
		} else {
			result[i] = table.RawGetInt(i + 1).String()
		}
	}
	return result, nil
}

// Number reads one field of a hash.
func (m *Machine) Number(key, field string) int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e := m.data.find(key); e != nil {
		return int64(number(e.hash[field]))
	}
	return 0
}

// Lasting lists the keys that have no expiry.
func (m *Machine) Lasting() (keys []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, e := range m.data.keys {
		if e.expires.IsZero() {
			keys = append(keys, key)
		}
	}
	return keys
}
