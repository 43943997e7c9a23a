package gateway_test

import (
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/rig"
)

func heapBytes() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Under prices, the gateway sends a copy of a stream's body that asks for its usage.
func TestBodyIsLetGoWhileItsReplyStreams(t *testing.T) {
	s := startAlone(t, "dialect: openai, prices: {m: {input: 1, output: 1}}", "", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, "data: {}\n\n")
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	const size, streams = 4 << 20, 10
	body := `{"model":"m","stream":true,"max_tokens":1,"user":"` + strings.Repeat("x", size) + `"}`
	before := heapBytes()
	for range streams {
		resp, err := s.open(t.Context(), "POST", "/proxy/api/v1/chat/completions", strings.NewReader(body))
		rig.Must(t, err)
		t.Cleanup(func() { _ = resp.Body.Close() })
	}
	if grown := heapBytes() - before; grown > streams*size/2 {
		t.Errorf("%d open streams keep %d MB", streams, grown>>20)
	}
}
