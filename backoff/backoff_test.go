package backoff_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/sluice/sluice/backoff"
)

func TestDeferralIsRetryAfterPlusDoublingJitter(t *testing.T) {
	jitter := backoff.Jitter{Initial: time.Second, Max: 30 * time.Second}
	for deferrals, middle := range map[int]time.Duration{0: 1, 1: 1, 2: 2, 5: 16, 6: 20, 1_000_000: 20} {
		seen := map[time.Duration]bool{}
		for range 200 {
			extra := jitter.Deferral(time.Hour, deferrals) - time.Hour
			if lo, hi := middle*time.Second/2, middle*time.Second*3/2; extra < lo || extra > hi {
				t.Fatalf("deferral %d: jitter %v is outside %v to %v", deferrals, extra, lo, hi)
			}
			seen[extra] = true
		}
		if len(seen) < 150 {
			t.Errorf("deferral %d: only %d of 200 delays differ", deferrals, len(seen))
		}
	}
}

func TestExtremesStayInRange(t *testing.T) {
	var jitter backoff.Jitter
	if got := jitter.Deferral(math.MaxInt64, 3); got != math.MaxInt64 {
		t.Errorf("the longest retry-after became %v", got)
	}
	if got := jitter.Deferral(-time.Hour, 1); got < time.Second {
		t.Errorf("a negative retry-after gave %v", got)
	}
	if got := jitter.Failure(25); got < 100*time.Second || got > 5*time.Minute {
		t.Errorf("the 26th failure waits %v", got)
	}
}

func ExampleJitter_Deferral() {
	delay := backoff.Jitter{}.Deferral(time.Minute, 1)
	fmt.Println(delay > time.Minute, delay <= time.Minute+3*time.Second)
	// Output: true true
}
