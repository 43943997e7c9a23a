// Command bench measures Sluice against its targets and its peers, with real
// processes on a real Redis. Run it from the root of the checkout:
//
//	go run ./integration/bench [-only REGEXP] [-runs N] [-peers=false]
//
// The soak runs only when -only names it.
//
// It prints a Markdown table, and exits with 1 if a target is missed.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"

	"github.com/redis/go-redis/v9/logging"

	"github.com/sluice/sluice/internal/rig"
)

// scenario is one piece of work. Each of its figures is the median of its runs.
type scenario struct {
	name, work string
	runs       int
	measure    func(*trial)
}

func main() {
	only := flag.String("only", "", "run the scenarios whose names match this `regexp`")
	runs := flag.Int("runs", 0, "runs of each scenario (default: its own number)")
	flag.BoolVar(&withPeers, "peers", true, "run the baseline and the other peers beside Sluice")
	flag.Uint64Var(&soakSeed, "seed", 1, "the seed of the soak's faults")
	flag.IntVar(&soakTasks, "tasks", 1_000_000, "the soak's number of tasks")
	flag.Parse()
	pattern, err := regexp.Compile(*only)
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench: -only:", err)
		os.Exit(2)
	}
	logging.Disable()
	met := true
	err = attempt(func(t *trial) {
		rig.Must(t, rig.Build(t.TempDir()))
		fmt.Print("| Work | Figure | Measured | Target |\n|---|---|---|---|\n")
		for _, s := range slices.Concat(pacing, limits, listening, faults, pools, gateways, batches, jobs, production, speed, scale, []scenario{soak}) {
			if pattern.MatchString(s.name) && (s.name != "soak" || *only != "") {
				met = s.report(cmp.Or(*runs, s.runs)) && met
			}
		}
	})
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
	}
	if err != nil || !met {
		os.Exit(1)
	}
}

func (s scenario) report(runs int) (met bool) {
	var figures []figure
	values := map[string][]float64{}
	for run := range runs {
		err := attempt(func(t *trial) {
			s.measure(t)
			for _, f := range t.figures {
				values[f.name] = append(values[f.name], f.value)
				if run == 0 {
					figures = append(figures, f)
				}
			}
		})
		if err != nil {
			fmt.Printf("| `%s` | failed | | |\n", s.name)
			fmt.Fprintf(os.Stderr, "bench: %s: %v\n", s.name, err)
			return false
		}
	}
	met = true
	work := fmt.Sprintf("`%s`: %s", s.name, s.work)
	for _, f := range figures {
		all := slices.Sorted(slices.Values(values[f.name]))
		f.value = all[len(all)/2]
		if f.count {
			f.value = f.worst(all)
		}
		fmt.Printf("| %s | %s |\n", work, f)
		work, met = "", met && f.met()
	}
	return met
}
