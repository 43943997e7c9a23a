package limit

import (
	"testing"
	"time"
)

func TestPeriodUseForgetsWhatHasLeftThePeriod(t *testing.T) {
	start, use := time.Unix(1_800_000_000, 0), periodUse{slice: time.Minute / periodSlices}
	use.add(start, 1)
	use.add(start.Add(30*time.Second), 2)
	for _, c := range []struct {
		after time.Duration
		want  float64
	}{{30 * time.Second, 3}, {59 * time.Second, 3}, {time.Minute, 2}, {89 * time.Second, 2}, {time.Hour, 0}} {
		if got := use.sum(start.Add(c.after)); got != c.want {
			t.Errorf("after %v: got %v, want %v", c.after, got, c.want)
		}
	}
}
