package gateway_test

import (
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/testredis"
)

func (s *site) submit(payload string, header ...string) (path string) {
	s.Helper()
	return "/tasks/api/" + gjson.Get(s.expect(s.send("POST", "/tasks/api", payload, header...), 202, "").body, "id").Str
}

func TestTaskIsSubmittedOnceAndFetchedByItsClientAlone(t *testing.T) {
	s := start(t, "", "", func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/base/bad" {
			w.WriteHeader(http.StatusBadRequest)
		}
		_, _ = io.Copy(w, r.Body)
	})
	const payload, other = `{"url":"/x","body":{"n":1}}`, "Bearer token-of-fixed"
	path := s.submit(payload, "Idempotency-Key", "k")
	s.expect(s.send("GET", path+"?wait=30s", ""), 200, `"state":"done","response":{"status_code":200,"request_id":"","body":{"n":1}},"error":null}`)
	if again := s.submit(payload, "Idempotency-Key", "k"); again != path || len(s.seen()) != 1 {
		t.Errorf("the same key gave %s, and %d calls", again, len(s.seen()))
	}
	if s.submit(payload, "Idempotency-Key", "k", "Authorization", other) == path {
		t.Error("another client got the same task")
	}
	s.expect(s.send("GET", path, "", "Authorization", other), 404, "no such task")
	s.expect(s.send("DELETE", path, "", "Authorization", other), 404, "no such task")
	s.expect(s.send("GET", strings.Replace(path, "/api/", "/other/", 1), ""), 404, "no such task")
	s.expect(s.send("DELETE", path, ""), 409, "not waiting")
	s.expect(s.send("GET", s.submit(`{"url":"/bad","body":{}}`)+"?wait=30", ""), 200, `"state":"failed","response":{"status_code":400`)
}

func TestWaitingTaskHasItsClientsStandingAndCanBeCancelled(t *testing.T) {
	s := start(t, "", "", ok)
	rig.Must(t, s.line.Pause(t.Context(), ""))
	const fixed = "Bearer token-of-fixed"
	path := s.submit(`{"url":"/x","tenant":"another","priority":99}`, "Authorization", fixed)
	s.awaitWaiting(1)
	if lanes := s.redis.ZRange(t.Context(), script.LinePrefix("api")+"oldest", 0, -1).Val(); !regexp.MustCompile(`&tenant=acme&.*!5$`).MatchString(lanes[0]) {
		t.Errorf("its lane is %s", lanes[0])
	}
	s.expect(s.send("GET", path+"?wait=50ms", "", "Authorization", fixed), 200, `"state":"waiting","response":null`)
	s.expect(s.send("DELETE", path, "", "Authorization", fixed), 204, "")
	s.awaitWaiting(0)
	s.expect(s.send("GET", path, "", "Authorization", fixed), 404, "cancelled")
}

func TestBadTasksAreRefusedWithTheirCause(t *testing.T) {
	s := start(t, "", "", ok)
	for payload, cause := range map[string]string{
		`{"url":"/x","tennant":"a"}`:                     `unknown field \"tennant\"`,
		`{"uri":"/x"}`:                                   `unknown field \"uri\"`,
		`{"url":"/x"} {}`:                                "not valid JSON",
		`{"url":"http://elsewhere.invalid/x"}`:           "no scheme or host",
		`{"url":"/x","member":"east"}`:                   "has no pool",
		`{"url":"/x","cost":{"requests":0}}`:             "at least one request",
		`{"url":"/x","cost":{"$":0}}`:                    "comes from the prices",
		`{"url":"/x","headers":{"X-A":"` + token + `"}}`: "holds the client's token",
	} {
		s.expect(s.send("POST", "/tasks/api", payload), 400, cause)
	}
}

func TestClientsStoredTasksAreBounded(t *testing.T) {
	s := start(t, "", "max_stored_bytes: 100000", ok)
	rig.Must(t, s.line.Pause(t.Context(), ""))
	payload := `{"url":"/x","body":"` + strings.Repeat("x", 30_000) + `"}`
	first := s.submit(payload, "Idempotency-Key", "k")
	s.submit(payload)
	s.submit(payload)
	s.expect(s.send("POST", "/tasks/api", payload), 429, "max_stored_bytes, 100000")
	s.submit(payload, "Idempotency-Key", "k")
	s.submit(payload, "Authorization", "Bearer token-of-fixed")
	s.expect(s.send("DELETE", first, ""), 204, "")
	hasRoom := func() bool { return s.send("POST", "/tasks/api", payload).status == 202 }
	testredis.Eventually(t, patience, "a cancelled task's room is free", hasRoom)
	s.expect(s.send("POST", "/tasks/api", payload), 429, "")
	rig.Must(t, s.line.Resume(t.Context()))
	testredis.Eventually(t, patience, "tasks that are done keep no payload", hasRoom)
}
