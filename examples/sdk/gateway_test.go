package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/openai/openai-go/v3"
)

// startGateway runs the command worker with a config, and returns its gateway's address.
func startGateway(t *testing.T, config string) string {
	dir := t.TempDir()
	build := exec.Command("go", "build", "-o", dir, "./cmd/worker")
	build.Dir = "../.."
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	} else if err := os.WriteFile(filepath.Join(dir, "sluice.yaml"), []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), filepath.Join(dir, "worker"), "--gateway", "0")
	cmd.Env = []string{"SLUICE_CONFIG=" + filepath.Join(dir, "sluice.yaml")}
	log, err := cmd.StderrPipe()
	err = errors.Join(err, cmd.Start())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	for lines := bufio.NewScanner(log); lines.Scan(); {
		if address := regexp.MustCompile(`http://[\d.:]+`).FindString(lines.Text()); address != "" {
			return address
		}
	}
	t.Fatal("the worker did not start")
	return ""
}

func TestSDKsThroughTheGateway(t *testing.T) {
	config := "gateway: {clients: {test: {token: k}}}\napis:\n"
	for name, s := range sdks {
		busy := busyAtFirst(s.reply)
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); bytes.Contains(body, []byte(`"stream":true`)) {
				s.stream(w, r)
			} else {
				busy(w, r)
			}
		}))
		t.Cleanup(api.Close)
		config += fmt.Sprintf("  %s: {base_url: %q, dialect: %[1]s, limits: [{name: daily, rate: 3/day, burst: 3}]}\n", name, api.URL)
	}
	gateway := startGateway(t, config)
	for name, s := range sdks {
		call := func(stream bool) error {
			return s.call(t.Context(), http.DefaultClient, gateway+"/proxy/"+name, stream)
		}
		if err := errors.Join(call(true), call(false)); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		// The stream, the API's 429 and its repeat have used the day's three.
		err := call(false)
		fromOpenAI, _ := errors.AsType[*openai.Error](err)
		fromAnthropic, _ := errors.AsType[*anthropic.Error](err)
		read := fromOpenAI != nil && fromOpenAI.Code == "rate_limit_exceeded" && strings.Contains(fromOpenAI.Message, "the limit daily") ||
			fromAnthropic != nil && fromAnthropic.StatusCode == http.StatusTooManyRequests && strings.Contains(fromAnthropic.RawJSON(), "the limit daily")
		if !read {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
