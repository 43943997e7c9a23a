package policies_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/policies"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

func TestLoadNamesWhatIsMissing(t *testing.T) {
	_, err := policies.Load("../examples/configs/openai.yaml", "opneai")
	if !strings.Contains(fmt.Sprint(err), `no API is called "opneai"; there are: openai`) {
		t.Errorf("a wrong name: got %v", err)
	}
	_, err = policies.Load("missing.yaml", "openai")
	if !strings.Contains(fmt.Sprint(err), "missing.yaml: no such file") {
		t.Errorf("a wrong path: got %v", err)
	}
}

func TestPublishedTellsAnOutageFromAnUnknownPolicy(t *testing.T) {
	rdb := testredis.AnyClient(t)
	_, err := policies.Published(t.Context(), rdb, "api")
	if !errors.Is(err, policies.ErrNotPublished) {
		t.Errorf("with an empty Redis: got %v", err)
	}
	_ = rdb.Close()
	_, err = policies.Published(t.Context(), rdb, "api")
	if err == nil || errors.Is(err, policies.ErrNotPublished) {
		t.Errorf("with no Redis: got %v", err)
	}
}

func TestDialectHasTheConfigsRulesAndRoutes(t *testing.T) {
	path := rig.WriteFile(t, "sluice.yaml", `apis:
  other: {base_url: "${UNSET_URL}"}
  crm:
    base_url: https://api.example.com/v3
    headers: {Authorization: "Bearer ${UNSET_KEY}"}
    rules: [{status: 403, means: quota_spent}]
    routes: {search: /search}`)
	policy, err := policies.Load(path, "crm")
	rig.Must(t, err)
	limiter, err := throttle.NewLocal(policy)
	rig.Must(t, err)
	dialect, err := policies.LoadDialect(path, "crm")
	rig.Must(t, err)
	route, class := dialect.Describe(limiter, "/v3/search", nil).Keys["route"], dialect.Read(403, nil, nil).Class
	if route != "search" || class != upstream.QuotaSpent {
		t.Errorf("got the route %q, and %v", route, class)
	}
}
