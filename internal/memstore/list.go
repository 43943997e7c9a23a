package memstore

import (
	"slices"

	lua "github.com/yuin/gopher-lua"
)

type list []string

func (l *list) apply(command string, args []string) lua.LValue {
	switch command {
	case "RPUSH":
		*l = append(*l, args[0])
	case "LPOP":
		*l = (*l)[min(1, len(*l)):]
	case "LINDEX": // never from the end
		if i := int(number(args[0])); i < len(*l) {
			return lua.LString((*l)[i])
		}
		return lua.LFalse
	case "LINSERT": // always BEFORE an entry that is there
		*l = slices.Insert(*l, slices.Index(*l, args[1]), args[2])
	case "LREM": // always the first
		if i := slices.Index(*l, args[1]); i >= 0 {
			*l = slices.Delete(*l, i, i+1)
		}
	}
	return lua.LNumber(len(*l))
}
