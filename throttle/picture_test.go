package throttle_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/throttle"
)

var redraw = flag.Bool("redraw", false, "write docs/limits.svg anew")

const (
	pictureFile           = "../docs/limits.svg"
	pictureSeconds        = 10
	left, wide, rowHeight = 210, 600, 58
)

// admissions is when a limit of 10 in 2 s admits a caller who asks without pause,
// from 1.5 s into a window.
func admissions(t *testing.T, limit throttle.Limit) (times []time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, build: throttle.NewLocal}
		limit.Name, limit.Rate = "limit", throttle.Rate{N: 10, Period: 2 * time.Second}
		w.limits(limit)
		start := time.Now()
		for time.Sleep(1500 * ms); time.Since(start) < pictureSeconds*time.Second; {
			if p := w.try(plain); p.Allowed {
				times = append(times, time.Since(start))
			} else {
				time.Sleep(p.RetryAfter)
			}
		}
	})
	return times
}

// The picture in the docs is drawn by the limiter, and must stay what it would draw.
func TestPictureOfTheLimits(t *testing.T) {
	rows := []struct {
		name  string
		limit throttle.Limit
	}{
		{"token bucket, burst 10", throttle.Limit{Burst: 10}}, {"token bucket, default burst", throttle.Limit{}},
		{"stepped", throttle.Limit{Stepped: true}}, {"warm-up of 5 s", throttle.Limit{WarmUp: 5 * time.Second}},
		{"sliding window", throttle.Limit{Algorithm: throttle.SlidingWindow}}, {"fixed window", throttle.Limit{Algorithm: throttle.FixedWindow}},
		{"leaky bucket", throttle.Limit{Algorithm: throttle.LeakyBucket}},
	}
	var svg strings.Builder
	bottom := len(rows)*rowHeight + 8
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13">`+"\n", left+wide+20, bottom+26)
	svg.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	for s := 0; s <= pictureSeconds; s += 2 {
		fmt.Fprintf(&svg, `<path d="M%d 4V%d" stroke="#ddd"/><text x="%[1]d" y="%[3]d" text-anchor="middle" fill="#666">%d s</text>`+"\n", left+s*wide/pictureSeconds, bottom, bottom+18, s)
	}
	for i, row := range rows {
		times, base := admissions(t, row.limit), (i+1)*rowHeight
		var dots strings.Builder
		most, stacked := 0, map[time.Duration]int{}
		for j, at := range times {
			fmt.Fprintf(&dots, "M%d %dh0", left+int(at*wide/(pictureSeconds*time.Second)), base-5*stacked[at])
			stacked[at]++
			for j+most < len(times) && times[j+most]-at < 2*time.Second {
				most++
			}
		}
		fmt.Fprintf(&svg, `<text x="8" y="%d">%s</text><text x="8" y="%d" fill="#666">at most %d in 2 s</text>`+"\n", base-16, row.name, base+1, most)
		fmt.Fprintf(&svg, `<path d="%s" stroke="#1565c0" stroke-width="4.5" stroke-linecap="round"/>`+"\n", dots.String())
	}
	svg.WriteString("</svg>\n")
	if *redraw {
		if err := os.WriteFile(pictureFile, []byte(svg.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if stored, err := os.ReadFile(pictureFile); err != nil || strings.ReplaceAll(string(stored), "\r\n", "\n") != svg.String() {
		t.Errorf("%s is not what the limiter draws (%v); run go test ./throttle -run Picture -redraw", pictureFile, err)
	}
}
