package gateway

import (
	"runtime/debug"
	"testing"
)

func TestGarbageIsCollectedSoonerOnlyWhileACrowdWaits(t *testing.T) {
	const usual = 150
	defer debug.SetGCPercent(debug.SetGCPercent(usual))
	var c collector
	var waiting counter
	expect := func(n int64, want int) {
		t.Helper()
		waiting.n.Store(n)
		c.follow(&waiting)
		if got := debug.SetGCPercent(want); got != want {
			t.Errorf("with %d waiting, the collector is at %d%%, want %d%%", n, got, want)
		}
	}
	t.Setenv("GOGC", "")
	expect(999, usual)
	expect(1000, crowdGarbage)
	expect(500, crowdGarbage)
	expect(499, usual)
	t.Setenv("GOGC", "150")
	expect(5000, usual)
}
