package throttle_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/throttle"
)

func TestPermitReportsRefusalsAndFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, err := throttle.NewLocal(throttle.Policy{Name: "mail", NoLearning: true})
		rig.Must(t, err)
		// calls makes calls with one outcome, and returns how long they waited.
		calls := func(n int, outcome error) time.Duration {
			start := time.Now()
			for range n {
				permit, err := limiter.Wait(t.Context(), throttle.Request{})
				rig.Must(t, err)
				rig.Must(t, errors.Join(permit.Report(t.Context(), outcome), permit.Done(t.Context())))
			}
			return time.Since(start)
		}
		calls(1, &throttle.CooldownError{Wait: time.Minute})
		if waited := calls(1, nil); waited < time.Minute {
			t.Errorf("the call after a refusal waited %v", waited)
		}
		time.Sleep(time.Minute)
		if waited := calls(10, errors.New("no such mailbox")); waited > 0 {
			t.Errorf("calls that were at fault themselves waited %v", waited)
		}
		if waited := calls(10, &throttle.DownError{Err: errors.New("connection refused")}); waited < 10*time.Second {
			t.Errorf("ten calls into an outage waited only %v", waited)
		}
		calls(1, nil)
		if waited := calls(10, nil); waited > time.Second {
			t.Errorf("calls after the outage waited %v", waited)
		}
	})
}
