package limit

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/script"
)

const (
	// tellWithin is how long a success waits for a run of the script to ride with.
	tellWithin = 100 * time.Millisecond
	// maxUnwantedScopes is how many scopes' successes are kept in case they come to matter.
	maxUnwantedScopes = 16
)

// successes are the calls that the API has accepted and Redis has not heard of.
// They matter only for a while after a bad reply, and cost nothing otherwise.
type successes struct {
	mu      sync.Mutex
	byScope map[script.Scope]script.PassedRequest
	wanted  bool
	timer   *time.Timer
}

// SetReportSuccess says whether successes matter, as the script last told.
func (l *Limiter) SetReportSuccess(watched bool) {
	s := &l.successes
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wanted = watched
}

// NoteSuccess records that the API took a call. A trial's success goes to Redis at once.
func (l *Limiter) NoteSuccess(scope script.Scope, grant script.Grant) {
	s := &l.successes
	s.mu.Lock()
	known, seen := s.byScope[scope]
	if s.byScope == nil || !s.wanted && !seen && len(s.byScope) >= maxUnwantedScopes {
		s.byScope = map[script.Scope]script.PassedRequest{}
	}
	if !s.wanted {
		known.Calls = 0
	}
	s.byScope[scope] = script.PassedRequest{Scope: scope, Calls: known.Calls + 1, At: max(known.At, grant.At)}
	// A store in this process is told at once too, since that is cheap and leaves no timer behind.
	now := s.wanted && (grant.Trial || l.runner.Redis() == nil)
	if s.wanted && !now && s.timer == nil {
		s.timer = l.sched.AfterFunc(tellWithin, l.tellSuccesses)
	}
	s.mu.Unlock()
	if now {
		l.tellSuccesses()
	}
}

func (l *Limiter) tellSuccesses() {
	if passed := l.successes.take(); len(passed) > 0 {
		_, _ = script.Passed.RunAll(l.runner, passed) // the next success will say as much
		l.Freed()
	}
}

func (s *successes) take() (passed []script.PassedRequest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.timer != nil {
		s.timer.Stop()
	}
	s.timer = nil
	if s.wanted {
		for _, request := range s.byScope {
			passed = append(passed, request)
		}
		s.byScope = nil
	}
	slices.SortFunc(passed, func(a, b script.PassedRequest) int {
		return cmp.Or(cmp.Compare(a.Keys, b.Keys), cmp.Compare(a.Credential, b.Credential))
	})
	return passed
}
