package gateway_test

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/rig"
)

const twoMembers = "limits: [{name: one, concurrency: 1}], pool: [{name: a, headers: {X-Member: a}}, {name: b, headers: {X-Member: b}}]"

func (s *site) callsTo(member string) (n int) {
	for _, call := range s.seen() {
		if call.Header.Get("X-Member") == member {
			n++
		}
	}
	return n
}

func TestDeniedCallIsTriedOnceElsewhereAndItsMemberIsHeld(t *testing.T) {
	s := start(t, twoMembers, "", func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "missing") {
			http.Error(w, "no such thing", http.StatusNotFound)
		} else if r.Header.Get("X-Member") == "a" {
			http.Error(w, "not for this key", http.StatusForbidden)
		}
	})
	for range 6 {
		s.expect(s.send("GET", "/proxy/api/missing", ""), 404, "no such thing")
	}
	s.expect(s.send("GET", s.submit(`{"url":"/missing"}`)+"?wait=30", ""), 200, `"state":"failed","response":{"status_code":404`)
	s.expect(s.send("GET", "/proxy/api/x", "", "Sluice-Member", "a"), 403, "not for this key")
	if a, b := s.callsTo("a"), s.callsTo("b"); a != 8 || b != 7 {
		t.Errorf("the members had %d and %d calls, want 8 and 7", a, b)
	}
	for range 10 {
		s.expect(s.send("POST", "/proxy/api/x", `{"n":1}`), 200, "")
		s.expect(s.send("GET", s.submit(`{"url":"/x","body":{}}`)+"?wait=30", ""), 200, `"state":"done"`)
	}
	status, err := s.line.Status(t.Context(), limit.Request{})
	rig.Must(t, err)
	if text := fmt.Sprint(status); !strings.Contains(text, "the same calls pass at another member") {
		t.Errorf("no member is held: %s", text)
	}
	// With the other member held, a 404 is the answer.
	s.expect(s.send("GET", "/proxy/api/missing", ""), 404, "no such thing")
}

func TestFollowUpGoesToTheMemberThatMadeWhatItNames(t *testing.T) {
	var made atomic.Int64
	s := start(t, "pool: [{name: a, headers: {X-Member: a}}, {name: b, headers: {X-Member: b}}, {name: c, headers: {X-Member: c}}]", "",
		func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			member := r.Header.Get("X-Member")
			if named := regexp.MustCompile(`id_(.)`).FindStringSubmatch(r.URL.Path + string(body)); named != nil && named[1] != member {
				t.Errorf("%s %s went to %s", r.URL.Path, body, member)
			}
			id := fmt.Sprint("id_", member, made.Add(1))
			if gjson.GetBytes(body, "stream").Bool() {
				w.Header().Set("Content-Type", "text/event-stream")
				_, _ = fmt.Fprintf(w, "event: response.created\ndata: {\"response\":{\"id\":%q}}\n\n", id)
				return
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprintf(w, `{"id":%q,"padding":%q}`, id, strings.Repeat(".", 100_000))
		})
	idIn := regexp.MustCompile(`id_\w+`).FindString
	for _, first := range []func() answer{
		func() answer { return s.send("POST", "/proxy/api/v1/responses", `{}`) },
		func() answer { return s.send("POST", "/proxy/api/v1/responses", `{"stream":true}`) },
		func() answer { return s.send("GET", s.submit(`{"url":"/v1/responses","body":{}}`)+"?wait=30", "") },
	} {
		id := idIn(s.expect(first(), 200, "id_").body)
		for range 2 {
			follows := `{"previous_response_id":"` + id + `"}`
			s.expect(s.send("POST", "/proxy/api/v1/responses", follows), 200, "")
			s.expect(s.send("GET", "/proxy/api/v1/responses/"+id, ""), 200, strings.Repeat(".", 100_000))
			s.expect(s.send("GET", s.submit(`{"url":"/v1/responses","body":`+follows+`}`)+"?wait=30", ""), 200, `"state":"done"`)
		}
	}
}
