package gateway_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/gateway"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/service"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/worker"
)

const (
	apiKey   = "sk-the-real-key-1"
	token    = "token-of-web-1"
	patience = time.Minute
)

// site is a gateway and its worker, before an API that a test plays.
type site struct {
	*testing.T
	url   string
	redis redis.UniversalClient
	line  *line.Line
	stop  func()
	// reload reads the config again, changed by pairs of an old text and a new one.
	reload func(pairs ...string)

	mu    sync.Mutex
	calls []*http.Request
}

// start takes the API's further keys, and the gateway's, in YAML's flow style.
func start(t *testing.T, apiKeys, gatewayKeys string, api http.HandlerFunc) *site {
	t.Parallel()
	return startAlone(t, apiKeys, gatewayKeys, api)
}

// startAlone is start for a test beside which no other may run.
func startAlone(t *testing.T, apiKeys, gatewayKeys string, api http.HandlerFunc) *site {
	s := &site{T: t, redis: testredis.AnyClient(t)}
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.calls = append(s.calls, r.Clone(r.Context())) // the server goes on using its own
		s.mu.Unlock()
		api(w, r)
	}))
	t.Cleanup(upstream.Close)
	text := fmt.Sprintf(`
apis:
  api: {base_url: "%[1]s/base?sig=a-signature-9", headers: {Authorization: Bearer %[2]s}, %[3]s}
  other: {base_url: "%[1]s"}
gateway: {clients: {web: {token: %[4]s}, fixed: {token: token-of-fixed, apis: [api], tenant: acme, max_priority: 5}}, %[5]s}`,
		upstream.URL, apiKey, apiKeys, token, gatewayKeys)
	c, err := config.Parse("sluice.yaml", []byte(text), config.ToCall)
	rig.Must(t, err)
	server, err := service.New(s.redis, c, worker.Options{Logger: zap.NewNop()})
	rig.Must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	g, _ := gateway.New(s.redis, server, zap.NewNop())
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { g.Serve(ctx, listener) })
	running.Go(func() { _ = server.Run(ctx) })
	s.url, s.line, s.stop = "http://"+listener.Addr().String(), line.Of(server.Current().Limiters[0]), cancel
	s.reload = func(pairs ...string) {
		c, err := config.Parse("sluice.yaml", []byte(strings.NewReplacer(pairs...).Replace(text)), config.ToCall)
		rig.Must(t, err)
		rig.Must(t, server.Reload(ctx, c))
	}
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	return s
}

func ok(w http.ResponseWriter, _ *http.Request) {
	_, _ = io.WriteString(w, `{"usage":{"prompt_tokens":1,"completion_tokens":99}}`)
}

var client = &http.Client{
	Transport: &http.Transport{DisableKeepAlives: true}, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// open sends a request as the client web. header is names and values in turn.
func (s *site) open(ctx context.Context, method, path string, body io.Reader, header ...string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, s.url, body)
	if err != nil {
		return nil, err
	}
	req.URL.Opaque = path
	req.Header.Set("Authorization", "Bearer "+token)
	for ; len(header) > 0; header = header[2:] {
		req.Header.Set(header[0], header[1])
	}
	return client.Do(req)
}

type answer struct {
	status int
	header http.Header
	body   string
}

func (s *site) send(method, path, body string, header ...string) answer {
	resp, err := s.open(s.Context(), method, path, strings.NewReader(body), header...)
	if err != nil {
		return answer{body: err.Error()}
	}
	defer func() { _ = resp.Body.Close() }()
	text, _ := io.ReadAll(resp.Body) // a body that is cut short fails its test
	return answer{resp.StatusCode, resp.Header, string(text)}
}

func (s *site) expect(got answer, status int, part string) answer {
	s.Helper()
	if got.status != status || !strings.Contains(got.body, part) {
		s.Errorf("got %d %.300s, want %d with %q", got.status, got.body, status, part)
	}
	return got
}

func (s *site) seen() []*http.Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

func (s *site) awaitWaiting(n int64) {
	s.Helper()
	testredis.Eventually(s, patience, fmt.Sprint(n, " wait"), func() bool {
		survey, _ := s.line.Survey(s.Context())
		return survey.Waiting == n
	})
}

// queue puts a request in line, and returns how to hang up.
func (s *site) queue(path string, body io.Reader, header ...string) (hangUp func()) {
	ctx, cancel := context.WithCancel(s.Context())
	go func() {
		if resp, err := s.open(ctx, http.MethodPost, path, body, header...); err == nil {
			_ = resp.Body.Close()
		}
	}()
	return cancel
}
