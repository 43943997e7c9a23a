package line_test

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/timers"
	"github.com/sluice/sluice/throttle"
)

var oneSlot = []throttle.Limit{{Name: "one", Concurrency: 1}, {Name: "requests", Rate: throttle.PerSecond(1000)}}

// slowRequest is a gateway's request that is held up in its process whenever it looks for a new config.
type slowRequest struct {
	gatewayRequest
	// stalls is how many more times that happens.
	stalls *int
}

func (s slowRequest) Current() (*line.Line, limit.Request, error) {
	if *s.stalls > 0 {
		*s.stalls--
		time.Sleep(2 * timers.Lateness)
	}
	return s.gatewayRequest.Current()
}

func TestACallerThatIsLateForItsTurnStillGoesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, err := throttle.NewLocal(throttle.Policy{Name: "api", Limits: oneSlot})
		rig.Must(t, err)
		l := line.Of(limiter)
		rig.Must(t, l.Pause(t.Context(), ""))
		var callers sync.WaitGroup
		went, stalls := make(chan int, 3), make([]int, 3)
		for i := range 3 {
			callers.Go(func() {
				call, _, err := l.Wait(t.Context(), line.Caller{MaxWait: time.Hour, Gateway: slowRequest{gatewayRequest{line: l}, &stalls[i]}})
				if call == nil {
					t.Errorf("caller %d had no turn: %v", i, err)
					return
				}
				went <- i
				_ = call.Done(t.Context())
			})
			time.Sleep(ms)
		}
		synctest.Wait()
		stalls[0] = 4
		rig.Must(t, l.Resume(t.Context()))
		callers.Wait()
		close(went)
		var order []int
		for i := range went {
			order = append(order, i)
		}
		if !slices.Equal(order, []int{0, 1, 2}) || stalls[0] > 0 {
			t.Errorf("the callers went in the order %v, with %d stalls left", order, stalls[0])
		}
		time.Sleep(time.Second) // the callers' puller ends
	})
}

// A task that trades its permit in holds the only slot until then, and has it again afterwards.
func TestATaskThatCannotUseItsPermitStillGoesFirst(t *testing.T) {
	withLimits(t, oneSlot, func(f *fleet) {
		late := f.arrives("late", plain)
		f.arrives("next", plain)
		again, err := f.AskAgain(f.Context(), f.tasks["late"], late)
		f.ok(err)
		if again.Permit == nil || !late.Permit.Ended() {
			f.Fatalf("the task was not given a permit for its old one: %+v", again.Probe)
		}
		f.servesInOrder(10*ms, "")
		_, err = f.TradeForPlace(f.Context(), f.tasks["late"], again)
		f.ok(err)
		f.servesInOrder(10*ms, "late")
		f.ok(f.ran[len(f.ran)-1].Permit.Done(f.Context()))
		f.servesInOrder(10*ms, "next")
	})
}
