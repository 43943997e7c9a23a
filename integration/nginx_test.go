//go:build unix

package integration

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// startNginx starts an nginx with more lines in its http block, and a server with some locations. It returns its address and its folder.
func startNginx(t *testing.T, httpLines, locations string) (address, dir string) {
	address = "127.0.0.1:" + testredis.FreePort(t)
	config := rig.WriteFile(t, "nginx.conf", fmt.Sprintf(`daemon off; master_process off; pid nginx.pid; error_log stderr error;
events {}
http {
  client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
  log_format status $status; access_log access.log status;
  %s
  server { listen %s; %s }
}`, httpLines, address, locations))
	rig.Start(t, exec.Command(testredis.Program(t, "nginx"), "-e", "stderr", "-p", filepath.Dir(config), "-c", config))
	testredis.Eventually(t, time.Minute, "nginx listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return address, filepath.Dir(config)
}

func TestManualsNginxBlockPassesLargeBodiesStreamsAndLinks(t *testing.T) {
	t.Parallel()
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		w.Header().Set("Link", "<http://"+r.Host+"/next>")
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = fmt.Fprintf(w, "data: %d\n\n", size)
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	}))
	t.Cleanup(api.Close)
	f := rig.NewFleet(t, testredis.AnyURL(t), mockapi.Quota{}, "")
	f.Config = rig.WriteFile(t, "sluice.yaml", fmt.Sprintf("apis: {api: {base_url: %q}}\n", api.URL))
	manual, err := os.ReadFile("../docs/gateway.md")
	rig.Must(t, err)
	block := regexp.MustCompile("(?s)```nginx\n(.*?)```").FindSubmatch(manual)[1]
	address, _ := startNginx(t, "", strings.Replace(string(block), "http://127.0.0.1:8000", strings.TrimSuffix(f.AddGateway().URL, "/proxy/api"), 1))

	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+address+"/proxy/api/x", strings.NewReader(strings.Repeat(" ", 5_000_000)))
	rig.Must(t, err)
	req.Header.Set("Authorization", "Bearer "+rig.Token)
	resp, err := (&http.Client{Timeout: time.Minute}).Do(req)
	rig.Must(t, err)
	defer func() { _ = resp.Body.Close() }()
	event, err := bufio.NewReader(resp.Body).ReadString('\n')
	if link := resp.Header.Get("Link"); event != "data: 5000000\n" || link != "<http://"+address+"/proxy/api/next>" {
		t.Errorf("got %d, the event %q, %v, and the link %s", resp.StatusCode, event, err, link)
	}
}
