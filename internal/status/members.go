package status

import (
	"slices"

	"github.com/sluice/sluice/internal/limit"
)

// Standby is the state of a member that waits for the others to be out.
const Standby = "standby"

// MemberStates lists the states of a member.
var MemberStates = []string{Open, Standby, Cooling, Held, Down}

// Member is the state of one member of a pool.
type Member struct {
	Name   string `json:"name"`
	State  string `json:"state"`
	Reason string `json:"reason,omitempty"`
}

func (f facts) members() []Member {
	members := []Member{}
	needed := !slices.ContainsFunc(f.spec.Pool, func(m limit.Member) bool { return !m.Standby && f.state.StopOf(m.Name) == nil })
	for _, m := range f.spec.Pool {
		member := Member{Name: m.Name, State: Open}
		cooling := slices.IndexFunc(f.state.Gates, func(g limit.Gate) bool { return g.Member == m.Name && f.coolsAll(g) })
		switch stop := f.state.StopOf(m.Name); {
		case stop != nil:
			member.State, member.Reason = map[string]string{limit.StopDown: Down, limit.StopHold: Held, limit.StopNoCredential: Held}[stop.Kind], stop.Reason
		case m.Standby && !needed:
			member.State = Standby
		case cooling >= 0:
			member.State, member.Reason = Cooling, f.state.Gates[cooling].Reason
		}
		members = append(members, member)
	}
	return members
}
