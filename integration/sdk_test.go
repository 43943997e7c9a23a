//go:build unix && slow

package integration

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// The README's three lines, with npm's openai.
func TestNodeSDKGoesThroughAGatewayWithNoConfig(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	rig.Must(t, os.CopyFS(dir, os.DirFS("testdata/node")))
	install := exec.Command(testredis.Program(t, "npm"), "install", "--no-audit", "--no-fund", "--ignore-scripts")
	install.Dir = dir
	if out, err := install.CombinedOutput(); err != nil {
		t.Logf("%s", out)
		testredis.Missing(t, "npm's openai")
	}
	var calls atomic.Int64
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/json")
		switch {
		case r.Header.Get("Authorization") != "Bearer the-real-key-1":
			w.WriteHeader(http.StatusUnauthorized)
		case calls.Add(1) == 1:
			w.WriteHeader(http.StatusTooManyRequests)
		case r.URL.Path == "/v1/files":
			_, _ = fmt.Fprintf(w, `{"bytes":%d}`, bytes.Count(body, []byte{0}))
		case bytes.Contains(body, []byte(`"stream":true`)):
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, "data: {\"choices\":[{\"delta\":{\"content\":\"streamed\"}}]}\n\ndata: [DONE]\n\n")
		default:
			_, _ = io.WriteString(w, `{"choices":[{"message":{"content":"whole"}}]}`)
		}
	}))
	t.Cleanup(api.Close)
	cmd := rig.Command("worker", "--gateway", "0", "--api", "openai", "--rpm", "600", "--tpm", "10000", "--base-url", api.URL, "--key-env", "KEY")
	cmd.Env = append(cmd.Env, "KEY=the-real-key-1")
	worker := rig.Start(t, cmd)
	worker.Await("worker started")
	paste := regexp.MustCompile(`(?m)^export .*`).FindString(worker.Output())
	out, err := exec.Command("sh", "-c", paste+"; node "+filepath.Join(dir, "client.mjs")).CombinedOutput()
	if want := "whole\nstreamed\n1000000\nRateLimitError rate_limit_exceeded\nAuthenticationError invalid_api_key\n"; string(out) != want {
		t.Errorf("after %q: %v\n%s", paste, err, out)
	}
	worker.Stop()
}
