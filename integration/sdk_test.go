//go:build unix && slow

package integration

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/internal/mockapi"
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

func pythonWithSDKs(t *testing.T) string {
	python := cmp.Or(os.Getenv("SLUICE_TEST_PYTHON"), "python3")
	if exec.Command(python, "-c", "import anthropic, openai").Run() != nil {
		testredis.Missing(t, "a Python with conda-forge's openai and anthropic")
	}
	return python
}

func TestTheVendorsSDKsAgreeWithTheMocksOfTheirBatchAPIs(t *testing.T) {
	t.Parallel()
	const ofOpenAI = "0 hello\n2 batch_expired\n1 400\nexpired failed token_limit_exceeded\n['2', '1', '3']\nTrue\n"
	const ofAnthropic = "2 expired\n1 invalid_request_error\n0 hello\nended full\n['message_batch_deleted', 'message_batch_deleted', 'message_batch_deleted']\n"
	for dialect, want := range map[string]string{"openai": ofOpenAI, "azure-openai": ofOpenAI, "anthropic": ofAnthropic} {
		api := mockapi.StartBatches(dialect, mockapi.BatchTerms{Cap: 1000})
		t.Cleanup(api.Close)
		out, err := exec.Command(pythonWithSDKs(t), "testdata/python/batches.py", dialect, api.URL, mockapi.BatchKey).CombinedOutput()
		if string(out) != want || api.Record().Kept > 0 {
			t.Errorf("%s: %v\n%s", dialect, err, out)
		}
	}
}

func TestPythonSDKsStreamsAreChargedWhatTheAPIBills(t *testing.T) {
	t.Parallel()
	python := pythonWithSDKs(t)
	for _, provider := range []string{"openai", "anthropic"} {
		f, chat := rig.NewChatFleet(t, testredis.Start(t).URL(), "dialect: "+provider+", limits: [{name: budget, spend: 1/month}]")
		out, err := exec.Command(python, "testdata/python/streams.py", provider, f.AddGateway().URL, rig.Token).CombinedOutput()
		if err != nil || string(out) != strings.Repeat("answer of 20 words\n", 10) {
			t.Fatalf("%s: %v\n%s", provider, err, out)
		}
		books := f.SettledBooks(patience)
		if books.Total != chat.Total() || books.Spent != chat.Total() || len(books.Estimated) > 0 {
			t.Errorf("%s: the API billed %d, and Sluice has %+v", provider, chat.Total(), books)
		}
	}
}
