package gateway

import (
	"fmt"
	"testing"
)

// fill has a holder take places until it is refused, and returns how many it got.
func fill(r *room, h holder, size int64) (n int) {
	for r.hold(h, size).grow(1) {
		n++
	}
	return n
}

func TestEachFloodLeavesRoomForTheNext(t *testing.T) {
	for name, c := range map[string]struct {
		holder func(i string) holder
		want   string
	}{
		"clients":             {func(i string) holder { return holder{client: i, otherClients: true} }, "[150 25 12 6 3]"},
		"tenants":             {func(i string) holder { return holder{tenant: i, otherTenants: true} }, "[150 25 12 6 3]"},
		"tenants of a client": {func(i string) holder { return holder{"a", i, true, true} }, "[112 19 9 5 2]"},
		"nobody else to come": {func(string) holder { return holder{} }, "[200 0 0 0 0]"},
	} {
		var r room
		var got []int
		for i := range 5 {
			got = append(got, fill(&r, c.holder(fmt.Sprint(i)), 200))
		}
		if fmt.Sprint(got) != c.want {
			t.Errorf("%s got %v, want %s", name, got, c.want)
		}
	}
}

func TestClientGainsNoRoomByNamingManyTenants(t *testing.T) {
	var r room
	taken := 0
	for i := range 500 {
		taken += fill(&r, holder{"a", fmt.Sprint(i), true, true}, 200)
	}
	if left := fill(&r, holder{client: "b", otherClients: true}, 200); taken != 150 || left != 25 {
		t.Errorf("the client took %d, and another got %d", taken, left)
	}
}

func TestOneBodyMayFillTheRoomButNotShutOutASmallOne(t *testing.T) {
	r := room{least: 10}
	a, b := holder{client: "a", otherClients: true}, holder{client: "b", otherClients: true}
	large, small := r.hold(a, 1000), r.hold(b, 1000)
	if !large.grow(900) || !large.grow(100) || large.grow(1) || r.hold(a, 1000).grow(1) {
		t.Error("the first client did not get exactly the whole room")
	}
	if !small.grow(10) || small.grow(1) {
		t.Error("the second client did not get exactly the least")
	}
	large.release()
	small.release()
	if r.total != 0 || len(r.byClient)+len(r.byTenant) > 0 {
		t.Errorf("%d is still held, by %v", r.total, r.byTenant)
	}
}
