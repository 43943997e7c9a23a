package credential_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/credential"
)

// service takes a second to answer, with a credential that lasts an hour and is named by its number.
type service struct {
	fetches, refreshes atomic.Int64
	down               atomic.Bool
}

func (s *service) fetch(_ context.Context, _ string, refresh bool) (*credential.Credential, error) {
	n := s.fetches.Add(1)
	if refresh {
		s.refreshes.Add(1)
	}
	time.Sleep(time.Second)
	if s.down.Load() {
		return nil, &credential.Failure{Reason: "down"}
	}
	return &credential.Credential{Secrets: []string{strconv.FormatInt(n, 10)}, Lasts: time.Hour}, nil
}

func expect(t *testing.T, source *credential.Source, tenant, want string) *credential.Credential {
	t.Helper()
	c, err := source.Get(t.Context(), tenant, time.Minute)
	if err != nil && err.Error() != want || err == nil && c.Secrets[0] != want {
		t.Errorf("got %+v, %v; want %s", c, err, want)
	}
	return c
}

func TestCredentialIsFetchedOnceAndRenewedBeforeItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s service
		source := credential.NewSource("", true, s.fetch)
		_, err := source.Get(t.Context(), "a", time.Millisecond)
		if failure, ok := errors.AsType[*credential.Failure](err); !ok || !failure.Pending {
			t.Errorf("a caller with no patience got %v", err)
		}
		var callers sync.WaitGroup
		for range 100 {
			callers.Go(func() { expect(t, source, "a", "1") })
		}
		callers.Wait()
		expect(t, source, "b", "2")

		time.Sleep(56 * time.Minute)
		expect(t, source, "a", "1") // while the next is fetched
		time.Sleep(2 * time.Second)
		expect(t, source, "a", "3")

		s.down.Store(true)
		expect(t, source, "b", "2")
		time.Sleep(3*time.Minute + 40*time.Second)
		for range 100 {
			expect(t, source, "b", "down")
		}
		if n := s.fetches.Load(); n != 5 {
			t.Errorf("%d fetches, want 5", n)
		}
	})
}

func TestRefusedCredentialIsReplacedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s service
		source := credential.NewSource("", false, s.fetch)
		first := expect(t, source, "a", "1")
		if !source.Refuse("a", first) {
			t.Error("a first refusal is worth a new credential")
		}
		second := expect(t, source, "b", "2")
		source.Refuse("a", first) // a call that was still in flight
		expect(t, source, "a", "2")
		if source.Refuse("a", second) {
			t.Error("a new credential that never worked is not")
		}
		third := expect(t, source, "a", "3")
		third.Taken()

		reloaded := credential.NewSource("", false, s.fetch)
		reloaded.Inherit(source)
		expect(t, reloaded, "a", "3")
		if !reloaded.Refuse("a", third) || s.refreshes.Load() != 2 {
			t.Errorf("one that worked for a time is; %d refreshes", s.refreshes.Load())
		}
	})
}
