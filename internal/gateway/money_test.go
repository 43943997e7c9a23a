package gateway_test

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/testredis"
)

// awaitSpent waits until the first limit, a budget, holds an amount and no reservation.
func (s *site) awaitSpent(want int64) {
	s.Helper()
	testredis.Eventually(s, patience, "the budget holds "+limit.FormatMoney(want), func() bool {
		status, err := s.line.Status(s.Context(), limit.Request{})
		return err == nil && status.Levels[0].Used == want && status.Levels[0].Reserved == 0
	})
}

func TestFormIsChargedByItsFieldsWhateverItsSize(t *testing.T) {
	const settings = "units: {images: {request: n}}, prices: {painter: {each: {images: 0.04}}}, limits: [{name: budget, spend: 1/month}]"
	s := start(t, settings, "", func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	const part = "--cut\r\nContent-Disposition: form-data; name="
	for _, size := range []int{100, 1 << 20} {
		body := part + `"image"; filename="mill.png"` + "\r\n\r\n" + strings.Repeat("x", size) + "\r\n" +
			part + `"model"` + "\r\n\r\npainter\r\n" + part + `"n"` + "\r\n\r\n3\r\n--cut--\r\n"
		s.expect(s.send("POST", "/proxy/api/edits", body, "Content-Type", "multipart/form-data; boundary=cut"), 200, "")
	}
	s.awaitSpent(2 * 3 * 40_000_000)
}

func TestCallersWhoWaitAheadDoNotSpendABudget(t *testing.T) {
	// A call reserves 0.16 of the 1.00, and costs 0.001.
	s := start(t, "dialect: openai, prices: {m: {input: 10, output: 10}}, limits: [{name: budget, spend: 1/month}, {name: r, rate: 50/s, burst: 1}]", "", ok)
	var callers sync.WaitGroup
	for range 30 {
		callers.Go(func() { s.expect(s.send("POST", "/proxy/api/x", `{"model":"m"}`), 200, "") })
	}
	callers.Wait()
	s.awaitSpent(30 * 1_000_000)
}

func TestOnlyATrustedClientSetsWhatItsTaskCosts(t *testing.T) {
	s := start(t, "units: {images: {request: n}}, prices: {painter: {each: {images: 0.04}}}, limits: [{name: budget, spend: 1/month}]", "", ok)
	const task = `{"url":"/x","body":{"model":"painter","n":10},"cost":{"images":1}}`
	s.expect(s.send("POST", "/tasks/api", task), 202, "")
	s.awaitSpent(400_000_000)
	s.reload("token: "+token, "trusted: true, token: "+token)
	s.expect(s.send("POST", "/tasks/api", task), 202, "")
	s.awaitSpent(440_000_000)
}
