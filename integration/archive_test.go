//go:build unix && slow

package integration

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// This test keeps both cores busy, so it does not run beside the others.
func TestEveryRowGetsItsLinePastTheArchivesSize(t *testing.T) {
	f, j := rig.NewFleet(t, testredis.Start(t).URL(), mockapi.Quota{}, ""), newJob(t, 10_500, `"status":400`)
	f.AddWorkers(1)
	exits(t, f.Start("enqueue", j.args...), 1, "10500 failed")
	if n := strings.Count(j.has(10_500), `"status_code":400`); n != 10_500 {
		t.Errorf("%d lines have the API's reply", n)
	}
}
