package gateway_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

func TestReloadsKeepTheCallersOrder(t *testing.T) {
	const limits, callers = "limits: [{name: one, concurrency: 1}", 40
	s := start(t, limits+"]", "", ok)
	rig.Must(t, s.line.Pause(t.Context(), ""))
	for i := range callers {
		s.queue(fmt.Sprint("/proxy/api/v1/chat?n=", i), strings.NewReader(`{"model":"m"}`))
		s.awaitWaiting(int64(i + 1))
	}
	rig.Must(t, s.line.Resume(t.Context()))
	for reloads := 0; len(s.seen()) < callers && reloads < 50; reloads++ {
		s.reload(limits, limits+strings.Repeat(", {name: each, rate: 1000/s, per: model}", reloads%2))
	}
	testredis.Eventually(t, patience, "all have gone", func() bool { return len(s.seen()) == callers })
	for i, call := range s.seen() {
		if n := call.URL.Query().Get("n"); n != fmt.Sprint(i) {
			t.Fatalf("call %d was caller %s", i, n)
		}
	}
}

func TestCallersOfAnAPIThatIsTakenOutAreToldSo(t *testing.T) {
	s := start(t, "", "", ok)
	rig.Must(t, s.line.Pause(t.Context(), ""))
	answers := make(chan answer)
	go func() { answers <- s.send("GET", "/proxy/api/x", "", "Sluice-Max-Wait", "1h") }()
	s.awaitWaiting(1)
	s.reload("api: {", "renamed: {", "apis: [api]", "apis: [renamed]")
	s.expect(<-answers, 404, "taken out of the config")
}

func TestTasksOutliveAChangeOfTheirQueue(t *testing.T) {
	s := start(t, "queue: before", "", ok)
	rig.Must(t, s.line.Pause(t.Context(), ""))
	const payload = `{"url":"/x"}`
	kept, cancelled := s.submit(payload, "Idempotency-Key", "k"), s.submit(payload)
	s.reload("queue: before", "queue: between")
	later := s.submit(payload)
	s.reload("queue: before", "queue: after")
	s.submit(payload, "Idempotency-Key", "k")
	testredis.Eventually(t, patience, "the task is cancelled", func() bool { return s.send("DELETE", cancelled, "").status == 204 })
	rig.Must(t, s.line.Resume(t.Context()))
	for _, path := range []string{kept, later} {
		s.expect(s.send("GET", path+"?wait=30s", ""), 200, `"state":"done"`)
	}
	if n := len(s.seen()); n != 2 {
		t.Errorf("the API had %d calls, want 2", n)
	}
}
