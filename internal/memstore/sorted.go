package memstore

import (
	"cmp"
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

func score(m member) string { return strconv.FormatFloat(m.score, 'f', -1, 64) }

// names takes the options of a range: WITHSCORES, or LIMIT from 0.
func (z sortedSet) names(vm *lua.LState, options []string) *lua.LTable {
	if len(options) == 3 {
		z = z[:min(len(z), int(number(options[2])))]
	}
	var names []string
	for _, m := range z {
		names = append(names, m.name)
		if len(options) == 1 {
			names = append(names, score(m))
		}
	}
	return luaList(vm, names)
}

func (z *sortedSet) put(m member) {
	z.remove(m.name)
	at, _ := slices.BinarySearchFunc(*z, m, func(a, b member) int { return cmp.Or(cmp.Compare(a.score, b.score), cmp.Compare(a.name, b.name)) })
	*z = slices.Insert(*z, at, m)
}

func (z *sortedSet) apply(vm *lua.LState, command string, args []string) lua.LValue {
	withScores := []string{"WITHSCORES"}
	switch command {
	case "ZADD":
		m := member{name: args[len(args)-1], score: number(args[len(args)-2])}
		existed := z.index(m.name) >= 0
		if existed && args[0] != "NX" || !existed && args[0] != "XX" {
			z.put(m)
		}
		return count(!existed)
	case "ZINCRBY":
		m := member{name: args[1], score: number(args[0])}
		if i := z.index(m.name); i >= 0 {
			m.score += (*z)[i].score
		}
		z.put(m)
		return lua.LString(score(m))
	case "ZSCAN": // all in one page
		page := luaList(vm, []string{"0"})
		page.Append(z.names(vm, withScores))
		return page
	case "ZREVRANGE": // always from 0
		reversed := slices.Clone(*z)
		slices.Reverse(reversed)
		return reversed[:min(len(reversed), int(number(args[1]))+1)].names(vm, args[2:])
	case "ZREM":
		return count(z.remove(args[0]))
	case "ZCARD":
		return lua.LNumber(len(*z))
	case "ZSCORE":
		if i := z.index(args[0]); i >= 0 {
			return lua.LString(score((*z)[i]))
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
		return (*z)[min(max(position(args[0]), 0), to):to].names(vm, args[2:])
	case "ZRANGEBYSCORE":
		from, to := z.between(number(args[0]), number(args[1]))
		return (*z)[from:to].names(vm, args[2:])
	case "ZREMRANGEBYSCORE":
		from, to := z.between(number(args[0]), number(args[1]))
		*z = slices.Delete(*z, from, to)
		return lua.LNumber(to - from)
	}
	vm.RaiseError("the in-process store has no %s", command)
	return lua.LNil
}
