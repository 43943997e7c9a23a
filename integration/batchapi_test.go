//go:build unix

package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
)

// office is a folder in which a batch runs against a provider's batch API.
type office struct {
	*desk
	dialect string
	api     *mockapi.Batches
	// request has the flags that make a request of a row.
	request []string
}

func newOffice(t *testing.T, dialect string, terms mockapi.BatchTerms, settings string) *office {
	t.Parallel()
	o := &office{desk: &desk{T: t, dir: t.TempDir()}, dialect: dialect, api: mockapi.StartBatches(dialect, terms)}
	t.Cleanup(o.api.Close)
	path, headers := "/v1/chat/completions", `Authorization: "Bearer ${KEY}"`
	switch dialect {
	case "azure-openai":
		path, headers = "/openai/v1/chat/completions", `api-key: "${KEY}"`
	case "anthropic":
		path, headers = "/v1/messages", `x-api-key: "${KEY}", anthropic-version: "2023-06-01"`
	}
	o.request = []string{"--url", path, "--template", `{"model": "m", "max_tokens": 10, "messages": [{"role": "user", "content": "{{text}}"}]}`}
	o.write("sluice.yaml", fmt.Sprintf("apis: {api: {base_url: %q, dialect: %s, headers: {%s}, %s, %s}}", o.api.URL, dialect, headers, mockapi.BatchPrices, settings))
	return o
}

func atEachProvider(t *testing.T, terms mockapi.BatchTerms, test func(*office)) {
	t.Parallel()
	for _, dialect := range []string{"openai", "azure-openai", "anthropic"} {
		t.Run(dialect, func(t *testing.T) { test(newOffice(t, dialect, terms, "")) })
	}
}

func (o *office) startLive(args ...string) *rig.Process {
	cmd := rig.Command("worker", slices.Concat([]string{"batch", "in.csv", "--config", "sluice.yaml", "--api", "api", "--out", "out.jsonl"}, o.request, args)...)
	cmd.Dir, cmd.Env = o.dir, append(cmd.Env, "KEY="+mockapi.BatchKey)
	return rig.Start(o, cmd)
}

func (o *office) start(args ...string) *rig.Process {
	return o.startLive(append(args, "--via", "batch-api")...)
}

func (o *office) ends(p *rig.Process, status int, want ...string) {
	o.Helper()
	if got := p.Wait(); got != status {
		o.Errorf("the exit status is %d, and not %d:\n%s", got, status, p.Output())
	}
	for _, text := range want {
		contains(o.T, p.Output(), text)
	}
}

// prompts writes a sheet of n rows, some of whose prompts begin with a fate. The custom_id of each is its prompt, which no provider would allow.
func (o *office) prompts(n int, fates ...string) {
	sheet := "custom_id,tenant,text\n"
	for i := range n {
		text := fmt.Sprint("row ", i, " of a sheet")
		if i < len(fates) {
			text = fates[i] + " " + text
		}
		sheet += fmt.Sprintf("%s,%c,%[1]s\n", text, 'x'+i%2)
	}
	o.write("in.csv", sheet)
}

// isSettled sees that n rows have their own answers, that each was paid for once, that the lines add up to the bill, and that nothing is left.
func (o *office) isSettled(n int) {
	o.Helper()
	record, answered, spend := o.api.Record(), 0, throttle.Money(0)
	for text := range strings.Lines(o.read("out.jsonl")) {
		line := gjson.Parse(text)
		amount, _ := throttle.ParseMoney(line.Get("spend").Raw)
		spend += amount
		if id := line.Get("custom_id").Str; line.Get("response.body.[choices.0.message.content,content.0.text].0").Str == id && record.Billed[id] == 1 {
			answered++
		}
	}
	if answered != n || len(record.Billed) != n || int64(spend) != record.Bill {
		o.Errorf("%d rows have their answers once, and not %d; %d were billed, for %d, and the lines have %d", answered, n, len(record.Billed), record.Bill, spend)
	}
	if _, err := os.Stat(o.dir + "/out.jsonl.parts"); record.Kept > 0 || err == nil {
		o.Errorf("the provider has kept %d things, and the ledger is: %v", record.Kept, err)
	}
}

func (o *office) awaitParts(n int) {
	testredis.Eventually(o, patience, "the parts", func() bool { return len(o.api.Record().Sizes) >= n })
}

func (o *office) release() { o.api.Change(func(t *mockapi.BatchTerms) { t.IsHeld = false }) }

func TestRowsTriedLiveAndTheRestByTheBatchAPIMakeOneOutput(t *testing.T) {
	atEachProvider(t, mockapi.BatchTerms{}, func(o *office) {
		o.prompts(30)
		o.ends(o.start("--dry-run"), 0, "estimated cost: up to 0.0032", "by the batch API: up to 0.0016")
		o.ends(o.startLive("--first", "10"), 0, "10 of 10 rows succeeded")
		o.ends(o.start("--table", "t.csv"), 0, "30 of 30 rows succeeded", "m has 20 rows queued in 1 part")
		o.isSettled(30)
		contains(o.T, o.read("t.csv"), "row 29 of a sheet,y,row 29 of a sheet,row 29 of a sheet,")
		if bill := o.api.Record().Bill; bill != 10*15_000+20*7500 {
			o.Errorf("the bill is %d", bill)
		}
	})
}

func TestRowsThatExpireOrGoMissingSpendNoRetry(t *testing.T) {
	atEachProvider(t, mockapi.BatchTerms{}, func(o *office) {
		o.prompts(10, "expires", "missing", "zero", "flaky", "refused", "invalid")
		o.ends(o.start("--max-retry", "0"), 1, "7 of 10 rows succeeded, 3 failed")
		contains(o.T, o.read("out.jsonl"), "This request is not valid.")
		o.isSettled(7)
	})
}

func TestAPartsFaultsAreRetriedAndItsSecretsStruckOut(t *testing.T) {
	atEachProvider(t, mockapi.BatchTerms{}, func(o *office) {
		o.prompts(5, "flaky", "blank", "leak", "lost")
		o.ends(o.start(), 1, "4 of 5 rows succeeded, 0 failed", "no result for some rows 5 times")
		if strings.Contains(o.read("out.jsonl"), mockapi.BatchKey) {
			o.Error("the output has the key")
		}
	})
}

func TestAPartsLinesAndNoticesAreThoseThatTheDocsName(t *testing.T) {
	o := newOffice(t, "openai", mockapi.BatchTerms{}, "")
	o.write("sluice.yaml", strings.Replace(o.read("sluice.yaml"), ", tiers: {batch: 0.5}}}", "}}", 1))
	o.write("in.csv", "text,model,file\nblank,m,a.txt\nhello,n,a.txt\n")
	o.write("a.txt", "abc")
	o.request[3] = `{"model": "{{model}}", "messages": [{"content": "{{text}} {{base64 file}}"}]}`
	o.ends(o.start("--max-retry", "0"), 1, "1 of 2 rows succeeded", "The price of n has no tier batch")
	contains(t, o.read("out.jsonl"), `"code":"error_in_reply"`, `"content":"hello YWJj"`)
}

func TestPartsAreOfOneModelAndWithinTheProvidersBounds(t *testing.T) {
	atEachProvider(t, mockapi.BatchTerms{MostRequests: 7}, func(o *office) {
		sheet := "custom_id,text,model\n"
		for i := range 40 {
			sheet += fmt.Sprintf("r%d,r%[1]d,%c\n", i, 'm'+i%2)
		}
		o.write("in.csv", sheet)
		o.request[3] = `{"model": "{{model}}", "stream": true, "max_tokens": 10, "messages": [{"content": "{{text}}"}]}`
		o.ends(o.start(), 0, "40 of 40 rows succeeded")
		o.isSettled(40)
	})
}

func TestAFullQueueMakesSmallerPartsAndFailsNoRow(t *testing.T) {
	t.Parallel()
	for name, terms := range map[string]mockapi.BatchTerms{"openai": {Cap: 1000}, "azure-openai": {Cap: 1000, HidesCap: true}, "anthropic": {Cap: 200}} {
		t.Run(name, func(t *testing.T) {
			terms.Takes = 1500 * time.Millisecond
			o := newOffice(t, name, terms, "")
			o.prompts(800)
			o.ends(o.start("--max-retry", "0"), 0, "800 of 800 rows succeeded", "waiting on room in the queue")
			o.isSettled(800)
			if record := o.api.Record(); record.MostQueued < terms.Cap*2/3 || record.Refused > 10 || len(record.Sizes) > 20 {
				o.Errorf("at most %d were queued, in the parts %v, and %d parts were refused", record.MostQueued, record.Sizes, record.Refused)
			}
		})
	}
}

func TestARowFailsOnlyIfItCanNeverFitTheQueue(t *testing.T) {
	o := newOffice(t, "openai", mockapi.BatchTerms{Cap: 1000}, "")
	o.prompts(20, strings.Repeat("huge ", 3000), strings.Repeat("big ", 1200), strings.Repeat("lengthier ", 700))
	o.ends(o.start(), 1, "18 of 20 rows succeeded, 2 failed")
	contains(o.T, o.read("out.jsonl"), "it can never fit the provider's queue")
	o.isSettled(18)
}

func TestAQueueThatOthersHaveFilledIsWaitedFor(t *testing.T) {
	o := newOffice(t, "openai", mockapi.BatchTerms{Cap: 100, IsHeld: true}, "")
	o.prompts(20)
	o.ends(o.interrupted(1, "--out", "other.jsonl"), 1)
	o.write("in.csv", "custom_id,text\na,a\nb,b\nc,c\nd,d\n")
	p := o.start()
	testredis.Eventually(t, patience, "refusals", func() bool { return o.api.Record().Refused > 2 })
	o.release()
	o.ends(p, 0, "4 of 4 rows succeeded")
}

func TestARowThatFitsOutlastsACapThatIsFreedLate(t *testing.T) {
	o := newOffice(t, "openai", mockapi.BatchTerms{Cap: 1000}, "")
	o.prompts(1, strings.Repeat("word ", 300))
	var refusals atomic.Int64
	o.api.Misbehave(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if isCreate(r) && refusals.Add(1) < 7 {
			http.Error(w, `{"error": {"code": "token_limit_exceeded", "message": "Limit: 1,000 enqueued tokens."}}`, http.StatusBadRequest)
			return
		}
		next.ServeHTTP(w, r)
	})
	o.ends(o.start(), 0, "1 of 1 rows succeeded")
}

func TestAnOutputThatIsLateIsWaitedFor(t *testing.T) {
	o := newOffice(t, "openai", mockapi.BatchTerms{}, "")
	o.prompts(3)
	var polls atomic.Int64
	o.api.Misbehave(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.Contains(r.URL.Path, "/batches/") && polls.Add(1) < 5 {
			_, _ = fmt.Fprint(w, `{"status": "completed", "request_counts": {"completed": 3}}`)
			return
		}
		next.ServeHTTP(w, r)
	})
	o.ends(o.start(), 0, "3 of 3 rows succeeded")
	o.isSettled(3)
}

func TestAMissingRowThatTheProviderCountsIsChargedAnEstimate(t *testing.T) {
	atEachProvider(t, mockapi.BatchTerms{}, func(o *office) {
		o.write("in.csv", "text\nunlisted\n"+"other\n")
		o.ends(o.start(), 0, "2 of 2 rows succeeded")
		// The estimate has the whole answer that the request allows.
		if spend := gjson.Get(o.read("out.jsonl"), `..#(custom_id=="auto-1").spend`).Float(); spend < 55_000e-9 {
			o.Errorf("the row has cost %g", spend)
		}
	})
}

func TestWantOfCreditStopsTheRunAndFailsNoRow(t *testing.T) {
	atEachProvider(t, mockapi.BatchTerms{}, func(o *office) {
		o.prompts(10)
		o.api.Change(func(t *mockapi.BatchTerms) { t.Credit = new(4) })
		o.ends(o.start(), 1, "4 of 10 rows succeeded, 0 failed", "stopped early", "credit")
		o.ends(o.start(), 1, "4 of 10 rows succeeded, 0 failed", "stopped early")
		o.api.Change(func(t *mockapi.BatchTerms) { t.Credit = nil })
		o.ends(o.start(), 0, "10 of 10 rows succeeded")
		o.isSettled(10)
	})
}

// interrupted returns a run that has had Ctrl-C, once some parts are queued.
func (o *office) interrupted(parts int, args ...string) *rig.Process {
	p := o.start(args...)
	o.awaitParts(parts)
	p.Signal(os.Interrupt)
	return p
}

func TestRowsThatAreOutAreCollectedLaterAndNeverSentTwice(t *testing.T) {
	atEachProvider(t, mockapi.BatchTerms{IsHeld: true}, func(o *office) {
		o.prompts(10)
		o.ends(o.interrupted(1), 1, "still has 10 rows, in 1 part")
		o.prompts(12)
		o.ends(o.startLive("--dry-run"), 0, "has 10 of the rows")
		o.ends(o.startLive(), 1, "2 of 12 rows succeeded", "are not sent again; 10 rows are left")
		o.ends(o.start("--first", "3"), 2, "leave out --first")
		o.prompts(12, "changed")
		o.ends(o.start(), 2, "the input has changed in 1 row")
		o.prompts(12)
		o.release()
		o.ends(o.start(), 0, "12 of 12 rows succeeded")
		o.isSettled(12)
	})
}

func TestCancelKeepsWhatWasDone(t *testing.T) {
	atEachProvider(t, mockapi.BatchTerms{IsHeld: true}, func(o *office) {
		o.prompts(10)
		o.ends(o.interrupted(1), 1)
		o.ends(o.start("--cancel"), 0, "5 of 10 rows succeeded, 0 failed", "No part is left")
		o.isSettled(5)
		o.ends(o.startLive(), 0, "10 of 10 rows succeeded")
		o.isSettled(10)
	})
}

func TestCancelSetsAsideTheAnswersOfRowsThatHaveChanged(t *testing.T) {
	o := newOffice(t, "openai", mockapi.BatchTerms{IsHeld: true}, "")
	o.prompts(10)
	o.ends(o.interrupted(1), 1)
	o.prompts(10, "changed")
	o.ends(o.start("--cancel"), 0, "4 of 10 rows succeeded")
	contains(t, o.read("out.jsonl.replaced"), "row 0 of a sheet")
}

func TestAChangedRowTakesNoAnswerFromTheRestOfItsPack(t *testing.T) {
	o := newOffice(t, "openai", mockapi.BatchTerms{IsHeld: true}, "")
	o.request = []string{"--url", "/v1/embeddings", "--template", `{"model": "m", "input": "{{text}}"}`, "--pack", "10"}
	o.write("in.csv", texts(10, "x"))
	o.ends(o.interrupted(1), 1)
	o.release()
	o.write("in.csv", texts(10, "x", 0))
	o.ends(o.start("--cancel"), 0, "9 of 10 rows succeeded")
	checkEmbeddings(t, o.read("out.jsonl"))
}

func isCreate(r *http.Request) bool {
	return r.Method == http.MethodPost && strings.HasSuffix(r.URL.Path, "/batches")
}

// once has the first call of some kind carried out or not, and then ended in some way.
func (o *office) once(is func(*http.Request) bool, isCarriedOut bool, end func(http.ResponseWriter)) {
	var done atomic.Bool
	o.api.Misbehave(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !is(r) || done.Swap(true) {
			next.ServeHTTP(w, r)
			return
		}
		if isCarriedOut {
			next.ServeHTTP(httptest.NewRecorder(), r)
		}
		end(w)
	})
}

func hangUp(http.ResponseWriter) { panic(http.ErrAbortHandler) }

func TestAPartWhoseReplyIsLostIsPaidForOnce(t *testing.T) {
	t.Parallel()
	isUpload := func(r *http.Request) bool { return r.Method == http.MethodPost }
	isDownload := func(r *http.Request) bool {
		return strings.HasSuffix(r.URL.Path, "/content") || strings.HasSuffix(r.URL.Path, "/results")
	}
	for name, fault := range map[string]func(*office){
		"created": func(o *office) { o.once(isCreate, true, hangUp) },
		"not created": func(o *office) {
			o.once(isCreate, false, func(w http.ResponseWriter) { w.WriteHeader(http.StatusBadGateway) })
		},
		"503": func(o *office) {
			o.once(isCreate, true, func(w http.ResponseWriter) { w.WriteHeader(http.StatusServiceUnavailable) })
		},
		"uploaded": func(o *office) { o.once(isUpload, true, hangUp) },
		"cut results": func(o *office) {
			o.once(isDownload, false, func(w http.ResponseWriter) { _, _ = w.Write([]byte(`{"custom_id":`)) })
		},
	} {
		for _, dialect := range []string{"openai", "anthropic"} {
			t.Run(dialect+" "+name, func(t *testing.T) {
				o := newOffice(t, dialect, mockapi.BatchTerms{Takes: time.Second}, "")
				o.prompts(10)
				fault(o)
				o.ends(o.start(), 0, "10 of 10 rows succeeded")
				o.isSettled(10)
			})
		}
	}
}

// killAtCreate kills a run as the provider creates its part.
func (o *office) killAtCreate() {
	created, killed := make(chan struct{}), make(chan struct{})
	o.once(isCreate, true, func(http.ResponseWriter) {
		close(created)
		<-killed
	})
	p := o.start()
	<-created
	p.Kill()
	close(killed)
}

func TestAKilledRunsPartIsFoundAgain(t *testing.T) {
	atEachProvider(t, mockapi.BatchTerms{Takes: time.Second}, func(o *office) {
		o.prompts(10)
		o.killAtCreate()
		o.ends(o.startLive(), 1, "0 of 10 rows succeeded")
		o.ends(o.start(), 0, "10 of 10 rows succeeded")
		o.isSettled(10)
	})
}

func TestAPartThatCannotBeToldFromAnothersStopsTheRun(t *testing.T) {
	o := newOffice(t, "anthropic", mockapi.BatchTerms{IsHeld: true}, "")
	o.prompts(10)
	o.killAtCreate()
	o.prompts(10, "another")
	o.ends(o.interrupted(2, "--out", "other.jsonl"), 1)
	o.prompts(10)
	o.ends(o.start(), 1, "msgbatch_2 or msgbatch_1", `set its "id"`)
	o.write("out.jsonl.parts", strings.Replace(o.read("out.jsonl.parts"), `"id": ""`, `"id": "msgbatch_1"`, 1))
	o.release()
	o.ends(o.start(), 0, "10 of 10 rows succeeded")
	if sizes := o.api.Record().Sizes; len(sizes) != 2 {
		t.Errorf("the parts are %v", sizes)
	}
}

func TestAnswersOfAPartAreChecked(t *testing.T) {
	o := newOffice(t, "openai", mockapi.BatchTerms{}, "")
	o.write("schema.json", `{"type": "number"}`)
	o.prompts(60)
	o.ends(o.start("--schema", "schema.json"), 1, "0 of 60 rows succeeded, 60 failed")
	o.isSettled(60)

	o.write("in.csv", "text\n1\nnone\n")
	o.ends(o.start("--schema", "schema.json", "--max-retry", "2", "--out", "second.jsonl"), 1, "1 of 2 rows succeeded, 1 failed")
	if billed := o.api.Record().Billed; billed["1"] != 1 || billed["none"] != 3 {
		t.Errorf("the API has billed %v", billed)
	}
	contains(t, o.read("second.jsonl"), `"spend":0.0000165`)
}

func TestMaxSpendHoldsForParts(t *testing.T) {
	o := newOffice(t, "openai", mockapi.BatchTerms{}, "")
	o.prompts(200)
	o.ends(o.start("--max-spend", "0.0005"), 1, "stopped at --max-spend")
	// A row costs 7,500 billionths, and may cost under 100,000.
	if bill := o.api.Record().Bill; bill > 500_000 || bill < 400_000 {
		t.Errorf("the bill is %d", bill)
	}
}

func TestPacksAndDuplicatesGoByTheBatchAPI(t *testing.T) {
	o := newOffice(t, "openai", mockapi.BatchTerms{IsHeld: true}, "")
	o.request = []string{"--url", "/v1/embeddings", "--template", `{"model": "m", "input": "{{text}}"}`, "--dedupe"}
	o.write("in.csv", texts(64, "xy", 6)+"00,x,x\n")
	o.ends(o.interrupted(1, "--pack", "8"), 1)
	o.release()
	o.ends(o.start(), 1, "64 of 65 rows succeeded, 1 failed")
	record := o.api.Record()
	if _, spend := checkEmbeddings(t, o.read("out.jsonl")); int64(spend) != record.Bill || !slices.Equal(record.Sizes, []int{8, 8}) {
		t.Errorf("the lines have cost %d, and the API has %+v", spend, record)
	}
}

func TestAPartsSpendReachesTheLedgerAndTheBudgets(t *testing.T) {
	const limits = "limits: [{name: all, spend: 1/month}, {name: each, per: tenant, spend: 0.0005/month, when_spent: fail}, {name: slots, concurrency: 1}, {name: rate, rate: 1/h}]"
	o := newOffice(t, "openai", mockapi.BatchTerms{IsHeld: true}, limits)
	f := rig.NewFleet(t, testredis.Start(t).URL(), mockapi.Quota{}, "dialect: openai, "+mockapi.BatchPrices+", "+limits)
	f.AddWorkers(1)
	o.prompts(200)
	o.ends(o.interrupted(1, "--redis", f.RedisURL), 1)
	if books := f.Books(); books.Reserved < 800_000 || books.Reserved > 1_000_000 || books.Total != 0 {
		t.Errorf("while the part runs, the books are %+v", books)
	}
	if p, err := f.Limiter().Allow(t.Context(), limit.Request{Cost: limit.Cost{limit.UnitSpend: 0}}, false); p.Verdict != script.Admitted {
		t.Errorf("the part holds up a live call: %+v, %v", p, err)
	}
	o.ends(o.start(), 2, "were sent with --redis")
	o.release()
	o.ends(o.start("--redis", f.RedisURL), 1, "rows failed")
	contains(t, o.read("out.jsonl"), `the limit \"each\" is spent for \"x\"`)
	bill, books := o.api.Record().Bill, f.Books()
	if bill < 800_000 || books.Total != bill || books.Spent != bill || books.Reserved != 0 || books.ByTenant["x"] > 500_000 || books.ByTenant["y"] > 500_000 {
		t.Errorf("the bill is %d, and the books are %+v", bill, books)
	}
}

func TestATenantWhoseBudgetIsSpentHoldsUpNoOthersRows(t *testing.T) {
	o := newOffice(t, "openai", mockapi.BatchTerms{}, "limits: [{name: each, per: tenant, spend: 0.0002/month}]")
	o.prompts(60)
	o.write("in.csv", strings.ReplaceAll(o.read("in.csv"), ",y,", ",x,")+"last,y,last\n")
	for range 2 {
		p := o.start()
		waits := regexp.MustCompile(`0 failed; \d+ not sent, waiting on the budget each`)
		testredis.Eventually(t, patience, "only the budget is waited on", func() bool { return waits.MatchString(p.Output()) })
		p.Signal(os.Interrupt)
		o.ends(p, 1, "of 61 rows succeeded, 0 failed")
	}
	if record := o.api.Record(); record.Billed["last"] != 1 || record.Bill > 200_000+5500 || record.Bill < 100_000 {
		t.Errorf("the API has %+v", record)
	}
}

func TestViaSaysWhatIsSupported(t *testing.T) {
	o := newOffice(t, "gemini", mockapi.BatchTerms{}, "")
	o.prompts(1)
	const supported = "openai, azure-openai and anthropic"
	o.ends(o.start(), 2, supported)
	o.write("sluice.yaml", fmt.Sprintf("apis: {api: {dialect: openai, base_url: %q, pool: [{name: a}, {name: b}]}}", o.api.URL))
	o.ends(o.start(), 2, supported)
	o.write("sluice.yaml", fmt.Sprintf("apis: {api: {dialect: openai, base_url: %q}}", o.api.URL))
	o.ends(o.start("--url", "/v1/audio/speech"), 2, "takes only a POST of JSON to /chat/completions")
	o.write("in.jsonl", `{"params": {"model": "m"}}`)
	o.ends(rig.Start(t, rig.Command("worker", "batch", o.dir+"/in.jsonl", "--api", "anthropic", "--via", "batch-api", "--dry-run")), 0, "the provider's queue")
	o.ends(o.startLive("--via", "post"), 2, "takes only batch-api")
	o.ends(rig.Start(t, rig.Command("enqueue", "in.csv", "--api", "api", "--via", "batch-api")), 2, "is for worker batch")
}
