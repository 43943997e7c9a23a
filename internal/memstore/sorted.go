package memstore

import (
	"slices"
	"sort"
	"strconv"

	lua "github.com/yuin/gopher-lua"
)

type member struct {
	name  string
	score float64
}

// sortedSet is a plain list in order of score: the limiter's sets are small.
type sortedSet []member

func (z sortedSet) index(name string) int {
	return slices.IndexFunc(z, func(m member) bool { return m.name == name })
}

func (z *sortedSet) remove(name string) bool {
	i := z.index(name)
	if i >= 0 {
		*z = slices.Delete(*z, i, i+1)
	}
	return i >= 0
}

// between returns the positions that bound the scores from lo to hi.
func (z sortedSet) between(lo, hi float64) (int, int) {
	return sort.Search(len(z), func(i int) bool { return z[i].score >= lo }),
		sort.Search(len(z), func(i int) bool { return z[i].score > hi })
}

func (z sortedSet) names(vm *lua.LState) *lua.LTable {
	names := make([]string, len(z))
	for i, m := range z {
		names[i] = m.name
	}
	return List(vm, names)
}

func (z *sortedSet) apply(vm *lua.LState, command string, args []string) lua.LValue {
	switch command {
	case "ZADD":
		m := member{name: args[len(args)-1], score: number(args[len(args)-2])}
		existed := z.remove(m.name)
		if existed || args[0] != "XX" {
			_, at := z.between(m.score, m.score)
			*z = slices.Insert(*z, at, m)
		}
		return count(!existed)
	case "ZREM":
		return count(z.remove(args[0]))
	case "ZCARD":
		return lua.LNumber(len(*z))
	case "ZSCORE":
		if i := z.index(args[0]); i >= 0 {
			return lua.LString(strconv.FormatFloat((*z)[i].score, 'f', -1, 64))
		}
		return lua.LFalse
	case "ZRANGE":
		position := func(arg string) int {
			if i := int(number(arg)); i >= 0 {
				return i
			}
			return len(*z) + int(number(arg))
		}
		to := min(max(position(args[1])+1, 0), len(*z))
		return (*z)[min(max(position(args[0]), 0), to):to].names(vm)
	case "ZRANGEBYSCORE":
		from, to := z.between(number(args[0]), number(args[1]))
		return (*z)[from:to].names(vm)
	case "ZREMRANGEBYSCORE":
		from, to := z.between(number(args[0]), number(args[1]))
		*z = slices.Delete(*z, from, to)
		return lua.LNumber(to - from)
	}
	vm.RaiseError("the in-process store has no %s", command)
	return lua.LNil
}
