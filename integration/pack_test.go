//go:build unix

package integration

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
)

// embedder is a folder in which a batch runs against an embeddings API. A token costs 1,000 billionths.
type embedder struct {
	*desk
	command []string
	// gate holds up the calls while it is locked.
	gate sync.RWMutex

	mu sync.Mutex
	// inputs has those of each call that was answered, and tokens their sum.
	inputs [][]string
	tokens int
}

func newEmbedder(t *testing.T, command []string, settings string) *embedder {
	t.Parallel()
	e := &embedder{desk: &desk{T: t, dir: t.TempDir()}, command: command}
	api := httptest.NewServer(http.HandlerFunc(e.answer))
	t.Cleanup(api.Close)
	e.write("sluice.yaml", fmt.Sprintf("apis: {api: {base_url: %q, dialect: openai, prices: {e: {input: 1}}, %s}}", api.URL, settings))
	if command[0] == "enqueue" {
		redisURL := testredis.AnyURL(t)
		e.command = append(command, "--redis", redisURL)
		rig.Start(t, rig.Command("worker", "--config", filepath.Join(e.dir, "sluice.yaml"), "--redis", redisURL)).Await("worker started")
	}
	return e
}

func (e *embedder) answer(w http.ResponseWriter, r *http.Request) {
	request, _ := io.ReadAll(r.Body)
	e.calls.Add(1)
	status, reply, tokens := mockapi.Embed(request)
	if status == http.StatusOK {
		var inputs []string
		for _, input := range gjson.GetBytes(request, "input").Array() {
			inputs = append(inputs, input.Str)
		}
		e.mu.Lock()
		e.inputs, e.tokens = append(e.inputs, inputs), e.tokens+tokens
		e.mu.Unlock()
		e.gate.RLock()
		defer e.gate.RUnlock()
	}
	w.WriteHeader(status)
	_, _ = io.WriteString(w, reply)
}

func (e *embedder) start(args ...string) *rig.Process {
	common := []string{"in.csv", "--config", "sluice.yaml", "--api", "api", "--url", "/v1/embeddings", "--template", `{"model": "e", "input": "{{text}}"}`, "--out", "out.jsonl"}
	cmd := rig.Command(e.command[0], slices.Concat(e.command[1:], common, args)...)
	cmd.Dir = e.dir
	return rig.Start(e, cmd)
}

func (e *embedder) embed(want string, args ...string) {
	e.Helper()
	p := e.start(args...)
	p.Wait()
	contains(e.T, p.Output(), want)
}

func (e *embedder) embedded() (all []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Concat(e.inputs...)
}

// texts returns a sheet whose row N has the custom_id N, and a text of N+1 bytes that begins with its tenant. Some rows have no text.
func texts(n int, tenants string, empty ...int) string {
	sheet := "custom_id,tenant,text\n"
	for i := range n {
		tenant := string(tenants[i%len(tenants)])
		text := (tenant + strings.Repeat(" abc", n))[:i+1]
		if slices.Contains(empty, i) {
			text = ""
		}
		sheet += fmt.Sprintf("%d,%s,\"%s\"\n", i, tenant, text)
	}
	return sheet
}

// checkEmbeddings sees that each good line of such a sheet has its own embedding, and returns the sums of their tokens and their spend.
func checkEmbeddings(t *testing.T, out string) (tokens int, spend throttle.Money) {
	t.Helper()
	for text := range strings.Lines(out) {
		line := gjson.Parse(text)
		amount, _ := throttle.ParseMoney(line.Get("spend").Raw)
		spend += amount
		if body := line.Get("response.body"); line.Get("response.status_code").Int() == http.StatusOK {
			tokens += int(body.Get("usage.total_tokens").Int())
			if body.Get("data.#").Int() != 1 || body.Get("data.0.index").Int() != 0 || body.Get("data.0.embedding.0").Int() != line.Get("custom_id").Int()+1 {
				t.Errorf("a row has another's embedding: %s", text)
			}
		}
	}
	return tokens, spend
}

func onBothEmbedders(t *testing.T, settings string, test func(*embedder)) {
	t.Parallel()
	for _, command := range [][]string{{"worker", "batch"}, {"enqueue"}} {
		t.Run(command[0], func(t *testing.T) { test(newEmbedder(t, command, settings)) })
	}
}

func TestPackedRowsShareCallsAndOneBadInputFailsAlone(t *testing.T) {
	onBothEmbedders(t, "", func(e *embedder) {
		e.write("in.csv", texts(64, "xy", 6))
		e.embed("calls:              8\n", "--pack", "8", "--dry-run")
		e.embed("63 of 64 rows succeeded, 1 failed", "--pack", "8")
		if calls := e.calls.Load(); calls != 8+2*3 || len(e.embedded()) != 63 {
			e.Errorf("%d calls have embedded %d inputs", calls, len(e.embedded()))
		}
		for _, inputs := range e.inputs {
			if len(inputs) > 8 || slices.ContainsFunc(inputs, func(text string) bool { return text[0] != inputs[0][0] }) {
				e.Errorf("one call has %q", inputs)
			}
		}
		if tokens, spend := checkEmbeddings(e.T, e.read("out.jsonl")); tokens != e.tokens || int(spend) != 1000*e.tokens {
			e.Errorf("the rows have %d tokens and cost %v, and the API has billed %d tokens", tokens, spend, e.tokens)
		}
		contains(e.T, e.read("out.jsonl"), `"custom_id":"6","response":{"status_code":400`)
		if notes := e.read("out.jsonl.jobs"); strings.Count(notes, "\n") > 1 {
			e.Errorf("rows that have succeeded keep notes: %s", notes)
		}
	})
}

func TestAPackFitsTheLimitOnTokens(t *testing.T) {
	onBothEmbedders(t, "limits: [{name: tokens, unit: tokens, rate: 10000/s, burst: 40}]", func(e *embedder) {
		e.write("in.csv", texts(40, "x"))
		e.embed("40 of 40 rows succeeded", "--pack", "100")
		// The texts are estimated at 220 tokens.
		if calls := e.calls.Load(); calls < 6 || calls > 7 {
			e.Errorf("there have been %d calls", calls)
		}
	})
}

func TestARerunFindsTheFleetsPacksWhateverItsOwnSize(t *testing.T) {
	e := newEmbedder(t, []string{"enqueue"}, "")
	e.write("in.csv", texts(30, "x"))
	e.gate.Lock()
	first := e.start("--pack", "10")
	testredis.Eventually(t, patience, "three calls", func() bool { return len(e.embedded()) == 30 })
	first.Signal(os.Kill)
	first.Wait()
	e.gate.Unlock()
	e.embed("30 of 30 rows succeeded", "--pack", "7")
	checkEmbeddings(t, e.read("out.jsonl"))
	if e.calls.Load() != 3 {
		t.Errorf("there have been %d calls", e.calls.Load())
	}
}

func TestPackSaysWhatItIsFor(t *testing.T) {
	d := newDesk(t, map[string]string{"in.csv": "text\na\n"})
	d.batch("--pack is for embeddings", 0, "in.csv", "--url", "/v1/chat/completions", "--template", askTemplate, "--pack", "5")
}
