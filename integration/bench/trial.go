package main

import (
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// trial is one run of a scenario. To the test helpers it is a test.
type trial struct {
	figures  []figure
	cleanups []func()
}

type failure struct{ error }

func (*trial) Helper()                            {}
func (t *trial) Cleanup(f func())                 { t.cleanups = append(t.cleanups, f) }
func (*trial) Fatalf(format string, args ...any)  { panic(failure{fmt.Errorf(format, args...)}) }
func (t *trial) Skipf(format string, args ...any) { t.Fatalf(format, args...) }

func (t *trial) TempDir() string {
	dir, err := os.MkdirTemp("", "sluice-bench-")
	rig.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// attempt runs f, ends all that it started, and returns its failure.
func attempt(f func(*trial)) (err error) {
	t := &trial{}
	defer func() {
		for _, cleanup := range slices.Backward(t.cleanups) {
			cleanup()
		}
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause
		default:
			panic(cause)
		}
	}()
	f(t)
	return nil
}

// part runs f with servers of its own, which are gone before the next part starts.
func (t *trial) part(f func(*trial)) {
	rig.Must(t, attempt(func(part *trial) {
		f(part)
		t.figures = append(t.figures, part.figures...)
	}))
}

// fleet starts a Redis, an API and workers.
func (t *trial) fleet(workers int, quota mockapi.Quota, settings string) *rig.Fleet {
	f := rig.NewFleet(t, testredis.Start(t).URL(), quota, settings)
	if workers > 0 {
		f.AddWorkers(workers)
	}
	return f
}

// figure is one measurement, with its target if it has one.
type figure struct {
	name, unit string
	value      float64
	relation   string
	target     float64
	// count marks a figure that must hold in every run, so that the worst is shown.
	count bool
}

func (t *trial) note(name string, value float64, unit string) *figure {
	t.figures = append(t.figures, figure{name: name, value: value, unit: unit})
	return &t.figures[len(t.figures)-1]
}

func (t *trial) percent(name string, share float64) *figure { return t.note(name, 100*share, "%") }

func (t *trial) count(name string, n int) *figure {
	f := t.note(name, float64(n), "")
	f.count = true
	return f
}

// exactly notes that the API refused nothing and saw no task twice.
func (t *trial) exactly(r mockapi.Record) {
	t.count("429s", r.Refused).atMost(0)
	t.count("repeated calls", r.Repeats()).atMost(0)
}

func (f *figure) atLeast(target float64) { f.relation, f.target = "≥", target }
func (f *figure) atMost(target float64)  { f.relation, f.target = "≤", target }

func (f figure) worst(sorted []float64) float64 {
	if f.relation == "≥" {
		return sorted[0]
	}
	return sorted[len(sorted)-1]
}

func (f figure) met() bool {
	return f.relation == "" || f.relation == "≥" && f.value >= f.target || f.relation == "≤" && f.value <= f.target
}

func (f figure) String() string {
	digits := 2
	if f.value >= 200 || f.value == float64(int64(f.value)) {
		digits = 0
	} else if f.value >= 10 {
		digits = 1
	}
	target := ""
	if f.relation != "" {
		target = fmt.Sprintf("%s %v%s", f.relation, f.target, f.unit)
	}
	if !f.met() {
		target += " **missed**"
	}
	return fmt.Sprintf("%s | %s%s | %s", f.name, strconv.FormatFloat(f.value, 'f', digits, 64), f.unit, target)
}
