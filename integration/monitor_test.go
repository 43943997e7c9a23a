//go:build unix

package integration

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// watchedFleet has a backlog, and a worker that listens at the URL.
func watchedFleet(t *testing.T, server *testredis.Server, tenants map[string]int) (*rig.Fleet, string) {
	f := rig.NewFleet(t, server.URL(), quota, "headers: {X-Api-Key: the-secret-key}, "+limits)
	port := testredis.FreePort(t)
	f.AddWorkers(1, "--listen", port)
	f.Workers[0].Await("http://127.0.0.1:" + port)
	for tenant, n := range tenants {
		f.Enqueue(rig.Tasks{N: n, Plain: true, Body: mockapi.Body{Tenant: tenant, Millis: 150}})
	}
	f.AwaitCalls(40, patience)
	return f, "http://127.0.0.1:" + port
}

func fetch(t *testing.T, url string) (int, string) {
	resp, err := http.Get(url)
	rig.Must(t, err)
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	rig.Must(t, err)
	return resp.StatusCode, string(body)
}

func promtool(t *testing.T, stdin string, args ...string) {
	cmd := exec.Command(testredis.Program(t, "promtool"), args...)
	cmd.Stdin = strings.NewReader(stdin)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %v: %v\n%s", args, err, out)
	}
}

func TestMetricsAlertsAndHealth(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	_, url := watchedFleet(t, server, map[string]int{"acme": 1000})
	var metrics string
	testredis.Eventually(t, time.Minute, "the fleet's gauges", func() bool {
		_, metrics = fetch(t, url+"/metrics")
		return strings.Contains(metrics, `sluice_state{policy="api",state="at_quota"} 1`)
	})
	for _, series := range []string{"admitted_total", "deferred_total", "waiting", "wait_seconds_count", "oldest_wait_seconds"} {
		if !regexp.MustCompile(`sluice_` + series + `\{[^}]*policy="api"\} 0?\.?0*[1-9]`).MatchString(metrics) {
			t.Errorf("sluice_%s is missing or zero", series)
		}
	}
	_, page := fetch(t, url+"/page.json")
	if strings.Contains(metrics, "acme") || strings.Contains(metrics+page, "the-secret-key") || strings.Contains(page, "millis") {
		t.Error("the metrics name a tenant, or a secret or payload is shown")
	}
	rules, err := os.ReadFile("../deploy/alerts.yml")
	rig.Must(t, err)
	// Only a pool has members; see TestAMemberThatIsOutIsShownAndSoAreTheTasksThatNeedIt.
	contains(t, metrics+"sluice_member_state", regexp.MustCompile(`sluice_\w+`).FindAllString(string(rules), -1)...)

	for _, ready := range []int{http.StatusOK, http.StatusServiceUnavailable} {
		testredis.Eventually(t, time.Minute, "readiness follows Redis", func() bool {
			status, _ := fetch(t, url+"/readyz")
			return status == ready
		})
		if status, _ := fetch(t, url+"/healthz"); status != http.StatusOK {
			t.Errorf("/healthz gave %d", status)
		}
		server.Kill()
	}
	promtool(t, strings.Join(regexp.MustCompile(`(?m)^(# \w+ )?sluice_.*\n`).FindAllString(metrics, -1), ""), "check", "metrics")
	promtool(t, "", "check", "rules", "../deploy/alerts.yml")
	promtool(t, "", "test", "rules", "../deploy/alerts_test.yml")
}
