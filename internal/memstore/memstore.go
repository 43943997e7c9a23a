// Package memstore runs a Lua script with the few Redis commands that the limiter
// uses, on data in this process.
package memstore

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	lua "github.com/yuin/gopher-lua"
)

type entry struct {
	text    string
	hash    map[string]string
	list    list
	sorted  sortedSet
	expires time.Time
}

// store is a set of keys that expire.
type store struct {
	keys map[string]*entry
	now  time.Time
}

// tick sets the time of the next script. It also drops expired keys among a
// few picked at random, and goes on while it finds some.
func (s *store) tick() {
	s.now = time.Now()
	tries := 4
	for key := range s.keys {
		if s.find(key) == nil {
			tries += 2
		}
		tries--
		if tries == 0 || tries > 500 {
			return
		}
	}
}

func (s *store) find(key string) *entry {
	e := s.keys[key]
	if e != nil && !e.expires.IsZero() && !s.now.Before(e.expires) {
		delete(s.keys, key)
		return nil
	}
	return e
}

// call is Lua's redis.call.
func (s *store) call(vm *lua.LState) int {
	args := make([]string, vm.GetTop())
	for i := range args {
		args[i] = vm.Get(i + 1).String()
	}
	if args[0] == "TIME" {
		vm.Push(luaList(vm, []string{strconv.FormatInt(s.now.Unix(), 10), strconv.Itoa(s.now.Nanosecond() / 1000)}))
		return 1
	}
	if args[0] == "EXISTS" || args[0] == "DEL" || args[0] == "UNLINK" {
		var n lua.LNumber
		for _, key := range args[1:] {
			n += count(s.find(key) != nil)
			if args[0] != "EXISTS" {
				delete(s.keys, key)
			}
		}
		vm.Push(n)
		return 1
	}
	if args[0] == "MGET" {
		texts := vm.NewTable()
		for _, key := range args[1:] {
			e := cmp.Or(s.find(key), &entry{})
			texts.Append(textOrFalse(e.text, e.text != ""))
		}
		vm.Push(texts)
		return 1
	}
	e := s.find(args[1])
	if e == nil {
		e = &entry{}
	}
	vm.Push(s.apply(vm, args[0], e, args[2:]))
	if e.empty() {
		delete(s.keys, args[1])
	} else {
		s.keys[args[1]] = e
	}
	return 1
}

func (e *entry) empty() bool {
	return e.text == "" && len(e.hash) == 0 && len(e.list) == 0 && len(e.sorted) == 0
}

func (s *store) apply(vm *lua.LState, command string, e *entry, args []string) lua.LValue {
	switch command {
	case "GET":
		return textOrFalse(e.text, e.text != "")
	case "SET": // always with PX last
		if args[1] == "NX" && !e.empty() {
			return lua.LFalse
		}
		e.text = args[0]
		fallthrough
	case "PEXPIRE":
		e.expires = s.now.Add(time.Duration(number(args[len(args)-1])) * time.Millisecond)
		return lua.LTrue
	case "HLEN":
		return lua.LNumber(len(e.hash))
	case "HEXISTS":
		_, ok := e.hash[args[0]]
		return count(ok)
	case "HINCRBY":
		sum := number(e.hash[args[0]]) + number(args[1])
		s.apply(vm, "HSET", e, []string{args[0], strconv.FormatFloat(sum, 'f', -1, 64)})
		return lua.LNumber(sum)
	case "RPUSH", "LPOP", "LLEN", "LINDEX", "LINSERT", "LREM":
		return e.list.apply(command, args)
	case "HGET":
		value, ok := e.hash[args[0]]
		return textOrFalse(value, ok)
	case "HGETALL":
		fields := make([]string, 0, 2*len(e.hash))
		for _, field := range slices.Sorted(maps.Keys(e.hash)) {
			fields = append(fields, field, e.hash[field])
		}
		return luaList(vm, fields)
	case "HSET":
		if e.hash == nil {
			e.hash = map[string]string{}
		}
		for i := 0; i < len(args); i += 2 {
			e.hash[args[i]] = args[i+1]
		}
		return lua.LTrue
	case "HDEL":
		_, ok := e.hash[args[0]]
		delete(e.hash, args[0])
		return count(ok)
	}
	return e.sorted.apply(vm, command, args)
}

// luaList makes a Lua list of strings.
func luaList(vm *lua.LState, items []string) *lua.LTable {
	table := vm.CreateTable(len(items), 0)
	for _, item := range items {
		table.Append(lua.LString(item))
	}
	return table
}

func textOrFalse(text string, ok bool) lua.LValue {
	if !ok {
		return lua.LFalse
	}
	return lua.LString(text)
}

func count(one bool) lua.LNumber {
	if one {
		return 1
	}
	return 0
}

// number reads what the script wrote itself, "-inf" included.
func number(s string) float64 {
	n, _ := strconv.ParseFloat(s, 64)
	return n
}
