package input

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/filestore"
)

// names sees that no two rows would save their files under one name, before either is paid for.
type names struct {
	target filestore.Target
	// lines has the line of the first row with each name.
	lines map[Digest]uint32
}

// newNames returns nil where there is nothing to check.
func newNames(target *filestore.Target) *names {
	if target == nil || slices.Contains(target.Fields(), "task_id") {
		return nil
	}
	return &names{*target, map[Digest]uint32{}}
}

// check rejects a row whose name is bad, or is an earlier row's.
func (n *names) check(r *Row) {
	if n == nil || r.Fault != nil || r.LeftOut {
		return
	}
	name, err := n.target.Fill(r.Local.Values(r.Payload, ""))
	if err != nil {
		r.reject(err)
		return
	}
	key := DigestOf([]byte(name))
	if first, taken := n.lines[key]; !taken {
		n.lines[key] = uint32(r.Line)
	} else if int(first) != r.Line {
		r.reject(fmt.Errorf("its file would be %s, as that of %s %d is; give each row a name of its own, as with {{custom_id}}", n.target.Place(name), r.Unit, first))
	}
}
