package main

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
)

var batches = []scenario{
	{"batch", "10,000 embedding requests at 6,000/min, on the embedded Redis", 1, pacedBatch},
	{"batch-embedded", "100,000 rows of 1 kB with no limit, on the embedded Redis", 1, func(t *trial) {
		t.largeBatch(rig.NewFleet(t, "", mockapi.Quota{}, "dialect: openai"), 100_000)
	}},
	{"batch-real", "1,000,000 such rows on a real Redis", 1, func(t *trial) {
		t.largeBatch(t.fleet(0, mockapi.Quota{}, "dialect: openai"), 1_000_000)
	}},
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
	for ; !p.Exited(); time.Sleep(100 * time.Millisecond) {
		peak = max(peak, peakMB(p))
	}
	if p.Wait() != 0 || f.API.Record().Distinct() != rows {
		t.Fatalf("the batch did not finish:\n%s", p.Output())
	}
	return peak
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
