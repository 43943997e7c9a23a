// Package vendors runs each vendor's config in examples/configs against a mock that has the vendor's documented replies.
package vendors

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/service"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

func TestMain(m *testing.M) {
	testredis.Tune()
	m.Run()
}

// reply is one of the mock's. header is names and values in turn.
type reply struct {
	status int
	body   string
	header []string
}

// cut, as a status, closes the connection with no reply.
const cut = -1

func answer(status int, body string, header ...string) reply { return reply{status, body, header} }

// call is one that the mock has had.
type call struct {
	method string
	header http.Header
	body   string
	at     time.Time
}

// vendor is a worker with a vendor's config, and the mock in the vendor's place.
type vendor struct {
	*testing.T
	api     *httptask.API
	limiter *throttle.Limiter
	client  *worker.Client
	// folder has the saved files. links gives a reply the mock's addresses: $API, $CDN for a
	// second host, and $UNLISTED for that host by a name which no config has.
	folder string
	links  *strings.Replacer
	// tenant is that of the tasks which are sent.
	tenant string

	mu sync.Mutex
	// replies has what each path answers, in order. The last is given for ever.
	replies map[string][]reply
	calls   map[string][]call
	// onCall has what follows a call with some method and path.
	onCall map[string]func()
}

var (
	address  = regexp.MustCompile(`(?m)(_url: )(https://[^/\n]+|\$\{\w+\})`)
	variable = regexp.MustCompile(`\$\{(\w+)\}`)
	hosts    = regexp.MustCompile(`(hosts: )\[.*\]`)
	every    = regexp.MustCompile(`every: \d+s`)
)

// start runs a config as it is shipped, but for its hosts, its folder and the pause between its polls. Each variable's value is its own name.
func start(t *testing.T, file, name string, replies map[string][]reply) *vendor {
	text, err := os.ReadFile("../../examples/configs/" + file + ".yaml")
	rig.Must(t, err)
	return startConfig(t, text, name, replies)
}

func startConfig(t *testing.T, text []byte, name string, replies map[string][]reply) *vendor {
	t.Parallel()
	v := &vendor{T: t, replies: replies, calls: map[string][]call{}, onCall: map[string]func(){}, folder: t.TempDir()}
	mock, second := httptest.NewServer(v), httptest.NewServer(v)
	t.Cleanup(mock.Close)
	t.Cleanup(second.Close)
	v.links = strings.NewReplacer("$API", mock.URL, "$CDN", second.URL, "$UNLISTED", strings.Replace(second.URL, "127.0.0.1", "localhost", 1))
	text = variable.ReplaceAll(address.ReplaceAll(text, []byte("${1}"+mock.URL)), []byte("$1"))
	text = every.ReplaceAll(hosts.ReplaceAll(text, []byte("${1}[127.0.0.1]")), []byte("every: 20ms"))
	c, err := config.Parse(name, []byte(strings.ReplaceAll(v.links.Replace(string(text)), "outputs/", v.folder+"/")), config.ToCall)
	rig.Must(t, err)
	rdb := testredis.AnyClient(t)
	server, err := service.New(rdb, c, worker.Options{Logger: zap.NewNop()})
	rig.Must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = server.Run(ctx) })
	t.Cleanup(func() {
		cancel()
		running.Wait()
	})
	i := slices.IndexFunc(c.APIs, func(a *httptask.API) bool { return a.Policy.Name == name })
	v.api, v.limiter, v.client = c.APIs[i], server.Current().Limiters[i], worker.NewClient(rdb, worker.ClientOptions{})
	return v
}

func (v *vendor) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	v.mu.Lock()
	defer v.mu.Unlock()
	replies, before := v.replies[r.URL.Path], len(v.calls[r.URL.Path])
	v.calls[r.URL.Path] = append(v.calls[r.URL.Path], call{r.Method, r.Header.Clone(), string(body), time.Now()})
	if then := v.onCall[r.Method+" "+r.URL.Path]; then != nil {
		then()
	}
	if len(replies) == 0 {
		v.Errorf("a call to %s", r.URL)
		return
	}
	next := replies[min(before, len(replies)-1)]
	if next.status == cut {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Content-Type", "application/json")
	for header := next.header; len(header) > 0; header = header[2:] {
		w.Header().Set(header[0], v.links.Replace(header[1]))
	}
	w.WriteHeader(next.status)
	_ = http.NewResponseController(w).Flush() // a compressed reply has no length either
	_, _ = io.WriteString(w, v.links.Replace(next.body))
}

func (v *vendor) callsTo(path string) []call {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Clone(v.calls[path])
}

func (v *vendor) awaitCalls(path string, n int) {
	v.Helper()
	testredis.Eventually(v, time.Minute, "there are calls to "+path, func() bool { return len(v.callsTo(path)) >= n })
}

// send enqueues a task that has so many retries. A task with no body is a GET.
func (v *vendor) send(path, body string, retries int) *asynq.TaskInfo {
	v.Helper()
	p, name := httptask.Payload{URL: path, Tenant: v.tenant, Body: []byte(body)}, v.api.Policy.Name
	info, err := v.client.Enqueue(v.Context(), worker.Task{
		Type: httptask.TypePrefix + name, Payload: p.Encode(), Policy: name, Request: v.api.Describe(v.limiter, p),
		Headers: map[string]string{httptask.BatchHeader: "test"},
	}, asynq.MaxRetry(retries))
	rig.Must(v, err)
	return info
}

// result waits for a task's.
func (v *vendor) result(task *asynq.TaskInfo) httptask.Result {
	v.Helper()
	ctx, cancel := context.WithTimeout(v.Context(), time.Minute)
	defer cancel()
	_, _ = v.client.Wait(ctx, task.Queue, task.ID) // the task says how it stands
	info, err := broker.Info(v.Context(), line.Of(v.limiter).Runner().Redis(), broker.Ref{Queue: task.Queue, ID: task.ID})
	rig.Must(v, err)
	return httptask.ResultOf(info)
}

// ends checks that a task ends, as a success or not, with a text in its reply.
func (v *vendor) ends(task *asynq.TaskInfo, ok bool, text string) *httptask.Response {
	v.Helper()
	result := v.result(task)
	response := cmp.Or(result.Response, &httptask.Response{})
	if result.OK() != ok || !strings.Contains(string(response.Body), text) {
		v.Errorf("%s: got HTTP %d with %.300s and %+v, want %q", task.Payload, response.StatusCode, response.Body, result.Error, text)
	}
	return response
}

// succeeds runs a task that has no retry to spend.
func (v *vendor) succeeds(path, body, text string) *httptask.Response {
	v.Helper()
	return v.ends(v.send(path, body, 0), true, text)
}

// fails runs a task that must fail, and not be retried.
func (v *vendor) fails(path, body, text string) {
	v.Helper()
	v.ends(v.send(path, body, 25), false, text)
}

// shows waits until the status has a cooldown or a hold like this.
func (v *vendor) shows(pattern string) {
	v.Helper()
	testredis.Eventually(v, time.Minute, "the status has "+pattern, func() bool {
		status, _ := line.Of(v.limiter).Status(v.Context(), limit.Request{})
		var text strings.Builder
		for _, gate := range status.Gates {
			fmt.Fprintf(&text, "cooldown [%s] of %v: %s\n%d left\n", gate.Value, gate.Cooldown.Round(time.Second), gate.Reason, gate.Requests)
		}
		for _, stop := range status.Stops {
			fmt.Fprintf(&text, "%s: %s\n", stop.Kind, stop.Reason)
		}
		return regexp.MustCompile(pattern).MatchString(text.String())
	})
}

// hasLeft waits until a limit's level is between two amounts.
func (v *vendor) hasLeft(name, value string, least, most int64) {
	v.Helper()
	testredis.Eventually(v, time.Minute, fmt.Sprint(name, " has ", least, " to ", most, " left"), func() bool {
		level, _ := v.limiter.Level(v.Context(), name, value)
		return level.Remaining >= least && level.Remaining <= most
	})
}
