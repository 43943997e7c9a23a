package limit

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/script"
)

// Member is one key, region or deployment of a pool. Its limits are among the policy's.
type Member struct {
	Name    string `json:"name"`
	Standby bool   `json:"standby,omitempty"`
}

// The keys by which the script knows a call's member; see lua/pool.
const (
	keyMember = "&@member="
	keyPin    = "&@pin="
	keyPrefer = "&@prefer="
)

// keyPassOver is the key of a request that names a member which it is not to have, if any other is in service.
const keyPassOver = "@pass"

// PassingOver returns the request for any member but one.
func (r Request) PassingOver(member string) Request {
	keys := map[string]string{}
	maps.Copy(keys, r.Keys)
	keys[keyPassOver], r.Keys = member, keys
	return r
}

// ErrNoMember is for a request that is pinned to a member which the pool lacks.
var ErrNoMember = errors.New("sluice: no such member")

func (s *Spec) encodePool() (text string) {
	for _, m := range s.Pool {
		text += map[bool]string{false: ",", true: ",!"}[m.Standby] + m.Name
	}
	return text
}

// Has reports whether a call can go to a member, which is "" for a policy with no pool.
func (s *Spec) Has(member string) bool {
	return member == "" && len(s.Pool) == 0 || slices.ContainsFunc(s.Pool, func(m Member) bool { return m.Name == member })
}

// CheckMember returns ErrNoMember for a name that is not empty, and that the pool lacks.
func (s *Spec) CheckMember(name string) error {
	if name == "" || s.Has(name) {
		return nil
	}
	if len(s.Pool) == 0 {
		return fmt.Errorf("%w as %.70q: the policy %s has no pool", ErrNoMember, name, s.Name)
	}
	return fmt.Errorf("%w as %.70q: the pool of %s has %s", ErrNoMember, name, s.Name, strings.NewReplacer(",!", ", ", ",", ", ").Replace(s.encodePool())[2:])
}

// memberKey is the key that says which members a request may have, or "" for any.
func (l *Limiter) memberKey(r Request) string {
	switch {
	case len(l.spec.Pool) == 0:
		return ""
	case r.Member != "":
		return keyPin + EscapeValue(r.Member)
	case r.Keys[keyPassOver] != "":
		return "&" + keyPassOver + "=" + EscapeValue(r.Keys[keyPassOver])
	case r.Affinity != "":
		return keyPrefer + l.preferred(r.Affinity)
	}
	return ""
}

// sizeKey gives the requests that are too large for some members a lane of their own, so that smaller requests can pass them.
func (s *Spec) sizeKey(r Request) string {
	over := 0
	for i := 0; len(s.Pool) > 0 && i < len(s.Limits); i++ {
		if l := &s.Limits[i]; l.Member != "" && l.IsTooSmallFor(r) {
			over++
		}
	}
	if over == 0 {
		return ""
	}
	return "&@over=" + strconv.Itoa(over)
}

// preferred names the first and second choice of an affinity. Each member draws a
// lot for it, weighted by its quota, so a change to the pool moves few affinities.
// Naming only two keeps the lanes few, however many affinities there are.
func (l *Limiter) preferred(affinity string) string {
	lots := map[string]float64{}
	for name, size := range l.sizes {
		sum := sha256.Sum256([]byte(name + " " + affinity))
		uniform := (float64(binary.BigEndian.Uint32(sum[:])) + 0.5) / (1 << 32)
		lots[name] = -math.Log(uniform) / size
	}
	names := slices.SortedFunc(maps.Keys(lots), func(a, b string) int { return cmp.Or(cmp.Compare(lots[a], lots[b]), cmp.Compare(a, b)) })
	return strings.Join(names[:min(len(names), 2)], ",")
}

// sizes weighs the members that are not standbys, by the first unit for which every member has a rate.
// With no such unit, the members weigh the same.
func (s *Spec) sizes() map[string]float64 {
	for _, unit := range []string{UnitRequests, price.UnitTokens, price.UnitInput, ""} {
		sizes, complete := map[string]float64{}, true
		for _, m := range s.Pool {
			if m.Standby {
				continue
			}
			for _, l := range s.Limits {
				if rate := PerSecond(l.Quota); l.Member == m.Name && l.Unit == unit && len(l.Routes) == 0 {
					sizes[m.Name] = min(cmp.Or(sizes[m.Name], rate), rate)
				}
			}
			if unit == "" {
				sizes[m.Name] = 1
			}
			complete = complete && sizes[m.Name] > 0
		}
		if complete {
			return sizes
		}
	}
	return nil
}

// AtMember is a demand for the member that has taken it.
func AtMember(member string, d script.Demand) script.Demand {
	if member != "" {
		d.Keys = keyMember + member + d.Keys
	}
	return d
}

// suits reports whether a call's member will do for another request.
func (p *Permit) suits(r Request) bool {
	member, route := p.grant.Member, p.limiter.memberKey(r)
	return route == "" || route == keyPin+member || strings.HasPrefix(route+",", keyPrefer+member+",") ||
		strings.HasPrefix(p.demand.Keys+"&", keyMember+member+route+"&")
}
