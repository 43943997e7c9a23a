package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
)

var batches = []scenario{
	{"batch", "10,000 embedding requests at 6,000/min, on the embedded Redis", 3, pacedBatch},
	{"batch-embedded", "100,000 rows of 1 kB with no limit, on the embedded Redis", 3, func(t *trial) {
		t.largeBatch(rig.NewFleet(t, "", mockapi.Quota{}, "dialect: openai"), 100_000)
	}},
	{"batch-real", "1,000,000 such rows on a real Redis", 1, func(t *trial) {
		t.largeBatch(t.fleet(0, mockapi.Quota{}, "dialect: openai"), 1_000_000)
	}},
	{"pack", "embeddings at 1,200 requests/min: 400 rows one by one, and 16,000 with --pack 40", 3, packedBatch},
	{"batch-api", "200,000 rows of 500 bytes through a batch API, collected by a second run", 3, batchByParts},
}

// batch runs worker batch to its end, and returns its peak memory in MB.
func (t *trial) batch(f *rig.Fleet, rows int) (peak float64) {
	file, err := os.Create(filepath.Join(t.TempDir(), "requests.jsonl"))
	rig.Must(t, err)
	out, text := bufio.NewWriter(file), strings.Repeat("word ", 190)
	for i := range rows {
		_, _ = fmt.Fprintf(out, `{"custom_id":"row-%d","url":"/v1/embeddings","body":{"id":"%d","uses":240,"input":%q}}`+"\n", i, i, text)
	}
	rig.Must(t, out.Flush())
	rig.Must(t, file.Close())
	p := f.Start("worker", "batch", file.Name(), "--api", "api", "--out", file.Name()+".out")
	peak = peakUntil(p, p.Exited)
	if p.Wait() != 0 || f.API.Record().Distinct() != rows {
		t.Fatalf("the batch did not finish:\n%s", p.Output())
	}
	return peak
}

func peakUntil(p *rig.Process, done func() bool) (peak float64) {
	for ; !done(); time.Sleep(100 * time.Millisecond) {
		peak = max(peak, peakMB(p))
	}
	return peak
}

// sheetBatch starts worker batch on a sheet of texts.
func (t *trial) sheetBatch(sheet, baseURL, settings string, args ...string) *rig.Process {
	config := rig.WriteFile(t, "sluice.yaml", fmt.Sprintf(
		"apis: {api: {base_url: %q, dialect: openai, headers: {Authorization: Bearer %s}, %s}}", baseURL, mockapi.BatchKey, settings))
	return rig.Start(t, rig.Command("worker", append([]string{"batch", sheet, "--config", config, "--api", "api", "--out", sheet + ".out"}, args...)...))
}

func (t *trial) sheetOf(rows, words int) string {
	sheet, text := []byte("text\n"), strings.Repeat(" word", words)
	for i := range rows {
		sheet = fmt.Append(sheet, i, text, "\n")
	}
	return rig.WriteFile(t, "texts.csv", string(sheet))
}

func packedBatch(t *trial) {
	const perCall = 40
	rate := func(rows, pack int) float64 {
		quota := mockapi.Start(mockapi.Quota{Rate: 20, Burst: 2})
		defer quota.Close()
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			request, _ := io.ReadAll(r.Body)
			admitted := httptest.NewRecorder()
			quota.ServeHTTP(admitted, r)
			status, reply, _ := mockapi.Embed(request)
			w.WriteHeader(max(status, admitted.Code))
			_, _ = io.WriteString(w, reply)
		}))
		defer api.Close()
		p := t.sheetBatch(t.sheetOf(rows, 20), api.URL, "limits: [{name: requests, rate: 1200/min, burst: 2}]",
			"--url", "/v1/embeddings", "--template", `{"model": "m", "input": "{{text}}"}`, "--pack", fmt.Sprint(pack))
		if p.Wait() != 0 || quota.Record().Refused > 0 {
			t.Fatalf("%d calls were refused:\n%s", quota.Record().Refused, p.Output())
		}
		return float64(rows) / quota.Record().Span().Seconds()
	}
	single, packed := rate(400, 1), rate(400*perCall, perCall)
	t.note("rows a second, packed", packed, "")
	t.note("that, over one by one", packed/single, "×").atLeast(0.9 * perCall)
}

func batchByParts(t *trial) {
	const rows = 200_000
	api := mockapi.StartBatches("openai", mockapi.BatchTerms{IsHeld: true})
	t.Cleanup(api.Close)
	sheet := t.sheetOf(rows, 100)
	start := func() *rig.Process {
		return t.sheetBatch(sheet, api.URL, mockapi.BatchPrices, "--via", "batch-api",
			"--url", "/v1/chat/completions", "--template", `{"model": "m", "messages": [{"role": "user", "content": "{{text}}"}]}`)
	}
	first := start()
	sending := peakUntil(first, func() bool { return strings.Contains(first.Output(), "4 in_progress") || first.Exited() })
	first.Kill()
	api.Change(func(terms *mockapi.BatchTerms) { terms.IsHeld = false })
	second := start()
	collecting := peakUntil(second, second.Exited)
	if record := api.Record(); second.Wait() != 0 || len(record.Billed) != rows || len(record.Sizes) != 4 {
		t.Fatalf("the parts are %v:\n%s%s", record.Sizes, first.Output(), second.Output())
	}
	t.note("peak memory, sending", sending, " MB").atMost(200)
	t.note("peak memory, collecting", collecting, " MB").atMost(200)
}

func pacedBatch(t *trial) {
	f := rig.NewFleet(t, "", mockapi.Quota{Rate: 100, Burst: 100}, "dialect: openai, limits: [{name: requests, rate: 6000/min}]")
	t.batch(f, 10_000)
	t.percent("quota use", f.API.Record().Use(100, 100)).atLeast(95)
	t.exactly(f.API.Record())
}

func (t *trial) largeBatch(f *rig.Fleet, rows int) {
	if peak := t.batch(f, rows); peak > 0 {
		t.note("peak memory", peak, " MB").atMost(300)
	}
	t.note("rows a second", float64(rows)/f.API.Record().Span().Seconds(), "")
}
