package mockapi

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

var anthropicID = regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)

func (b *Batches) routeAnthropic() {
	const root = " /v1/messages/batches"
	b.routes.HandleFunc("POST /v1/messages", b.answerLive)
	b.routes.HandleFunc("POST"+root, b.createInline)
	b.routes.HandleFunc("GET"+root, func(w http.ResponseWriter, r *http.Request) { b.page(w, r.FormValue("after_id"), b.messageBatch) })
	for _, route := range []string{"GET" + root + "/{id}", "DELETE" + root + "/{id}", "POST" + root + "/{id}/cancel", "GET" + root + "/{id}/results"} {
		b.routes.HandleFunc(route, b.serveMessageBatch)
	}
}

func (b *Batches) createInline(w http.ResponseWriter, r *http.Request) {
	var order struct{ Requests []batchRequest }
	_ = json.NewDecoder(r.Body).Decode(&order) // it then has no requests
	m := &mockBatch{id: b.newID("msgbatch_"), requests: order.Requests, size: len(order.Requests), created: time.Now()}
	ids, bad := map[string]bool{}, -1
	for i := range m.requests {
		request := &m.requests[i]
		request.Body = request.Params
		body, prompt := request.read()
		if bad < 0 && (ids[request.ID] || !anthropicID.MatchString(request.ID) || body.Stream || strings.HasPrefix(prompt, "invalid")) {
			bad = i
		}
		ids[request.ID] = true
	}
	switch {
	case r.Header.Get("Anthropic-Version") == "" || m.size == 0:
		b.refuse(w, http.StatusBadRequest, "invalid_request_error", "anthropic-version and requests are required")
	case !b.hasCredit():
		b.refuse(w, http.StatusBadRequest, "invalid_request_error", "Your credit balance is too low to access the Anthropic API.")
	case b.terms.MostRequests > 0 && m.size > b.terms.MostRequests:
		b.refuse(w, http.StatusRequestEntityTooLarge, "request_too_large", "Request exceeds the maximum size.")
	case bad >= 0:
		b.refuse(w, http.StatusBadRequest, "invalid_request_error", fmt.Sprintf("requests.%d.params: This request is not valid.", bad))
	case !b.enqueue(m):
		b.refuse(w, http.StatusTooManyRequests, "rate_limit_error", "Too many requests are in the queue.")
	default:
		b.batches = append(b.batches, m)
		_, _ = fmt.Fprint(w, b.messageBatch(m))
		return
	}
	b.record.Refused++
}

func (b *Batches) serveMessageBatch(w http.ResponseWriter, r *http.Request) {
	m, wantsResults := b.find(w, r), strings.HasSuffix(r.URL.Path, "/results")
	switch {
	case m == nil:
	case !m.hasEnded && (wantsResults || r.Method == http.MethodDelete):
		b.refuse(w, http.StatusBadRequest, "invalid_request_error", "The batch has not ended.")
	case r.Method == http.MethodDelete:
		b.batches = slices.DeleteFunc(b.batches, func(other *mockBatch) bool { return other == m })
		_, _ = fmt.Fprintf(w, `{"id":%q,"type":"message_batch_deleted"}`, m.id)
	case wantsResults:
		w.Header().Set("Content-Type", "application/binary")
		for _, result := range m.results {
			_, _ = fmt.Fprintf(w, `{"custom_id":%q,"result":%s}`+"\n", result.id, result.forAnthropic())
		}
	default:
		m.isCancelled = m.isCancelled || r.Method == http.MethodPost && !m.hasEnded
		_, _ = fmt.Fprint(w, b.messageBatch(m))
	}
}

func (r batchResult) forAnthropic() string {
	switch {
	case r.status == http.StatusOK:
		return `{"type":"succeeded","message":` + r.body + `}`
	case r.status > 0:
		return `{"type":"errored","error":` + r.body + `}`
	case r.reason == "cancelled":
		return `{"type":"canceled"}`
	}
	return `{"type":"expired"}`
}

func (b *Batches) messageBatch(m *mockBatch) string {
	status, results, cancelled, processing := "in_progress", "null", "null", m.size
	if m.isCancelled {
		status, cancelled = "canceling", `"2026-01-01T00:00:00Z"`
	}
	if m.hasEnded {
		status, results, processing = "ended", `"`+b.URL+"/v1/messages/batches/"+m.id+`/results"`, 0
	}
	const form = `{"id":%q,"type":"message_batch","processing_status":%q,"request_counts":{"processing":%d,"succeeded":%d,"errored":%d,"canceled":0,"expired":0},` +
		`"created_at":%q,"expires_at":%q,"ended_at":null,"archived_at":null,"cancel_initiated_at":%s,"results_url":%s}`
	return fmt.Sprintf(form, m.id, status, processing, m.succeeded, m.size-processing-m.succeeded, m.created.Format(time.RFC3339), m.created.Add(24*time.Hour).Format(time.RFC3339), cancelled, results)
}
