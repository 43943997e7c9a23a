//go:build unix

package integration

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// TestScripts runs the commands as a user does. In a script, $API is an API that
// wants the key $KEY, and nothing listens at $NOWHERE.
func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir: "testdata/scripts",
		Setup: func(env *testscript.Env) error {
			api := &scriptAPI{}
			server := httptest.NewServer(api)
			env.Defer(server.Close)
			env.Values[apiKey{}] = api
			env.Setenv("API", server.URL)
			env.Setenv("KEY", scriptKey)
			env.Setenv("NOWHERE", "127.0.0.1:"+testredis.FreePort(t))
			env.Setenv("PATH", rig.Bin+string(os.PathListSeparator)+env.Getenv("PATH"))
			env.Values[testKey{}] = env.T()
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// redis starts a Redis, and names it in SLUICE_REDIS.
			"redis": func(ts *testscript.TestScript, _ bool, _ []string) {
				ts.Setenv("SLUICE_REDIS", testredis.AnyURL(ts.Value(testKey{}).(testredis.T)))
			},
			// exits CODE COMMAND... is exec, for one exit status.
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				if err := ts.Exec(args[1], args[2:]...); fmt.Sprint(err) != "exit status "+args[0] {
					ts.Fatalf("got %v, want exit status %s", err, args[0])
				}
			},
			// until REGEXP COMMAND... repeats a command until its output matches.
			"until": func(ts *testscript.TestScript, _ bool, args []string) {
				for start := time.Now(); ts.Exec(args[1], args[2:]...) != nil || !regexp.MustCompile(args[0]).MatchString(ts.ReadFile("stdout")); {
					time.Sleep(100 * time.Millisecond)
					if time.Since(start) > time.Minute {
						ts.Fatalf("the output never matched")
					}
				}
			},
			// keep NAME puts the last output in a variable.
			"keep": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
			},
			// calls N checks how many calls the API has had since it was last asked.
			"calls": func(ts *testscript.TestScript, _ bool, args []string) {
				if n := ts.Value(apiKey{}).(*scriptAPI).calls.Swap(0); fmt.Sprint(n) != args[0] {
					ts.Fatalf("the API had %d calls, want %s", n, args[0])
				}
			},
		},
	})
}

type (
	apiKey  struct{}
	testKey struct{}
)

const scriptKey = "sk-test-0123456789"

// scriptAPI echoes a body. /once/CODE answers so the first time, /image is no JSON,
// a chat is answered with its own prompt, and /users/ with the call's method and path.
type scriptAPI struct {
	calls  atomic.Int64
	failed atomic.Bool
}

func (a *scriptAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.calls.Add(1)
	body, _ := io.ReadAll(r.Body)
	code, _ := strconv.Atoi(strings.TrimPrefix(r.URL.Path, "/once/"))
	switch key := r.Header.Get("Authorization"); {
	case key != "Bearer "+scriptKey:
		http.Error(w, "wrong key: "+key, http.StatusUnauthorized)
	case code != 0 && !a.failed.Swap(true):
		http.Error(w, `{"error":"not this time"}`, code)
	case r.URL.Path == "/v1/chat/completions":
		_, _ = fmt.Fprintf(w, `{"choices":[{"message":{"content":%s}}],"usage":{"prompt_tokens":10,"completion_tokens":10}}`, gjson.GetBytes(body, "messages.0.content").Raw)
	case strings.HasPrefix(r.URL.Path, "/users/"):
		_, _ = fmt.Fprintf(w, `{"call":"%s %s"}`, r.Method, r.URL.EscapedPath())
	case r.URL.Path == "/image":
		_, _ = io.WriteString(w, "\x89PNG")
	default:
		w.Header().Set("X-Request-Id", "req-1")
		_, _ = fmt.Fprintf(w, `{"got":%s,"usage":{"total_tokens":7}}`, body)
	}
}
