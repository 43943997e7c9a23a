package line_test

import (
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
)

// studio is a policy of two jobs at once, each of which costs 1.00 of a budget.
type studio struct {
	*testing.T
	*testredis.Frozen
	line *line.Line
}

var aJob = limit.Request{Tenant: "acme", Cost: limit.Cost{limit.UnitSpend: limit.Currency}}

func inStudio(t *testing.T, test func(*studio)) {
	testredis.OnBoth(t, func(t *testing.T, f *testredis.Frozen) {
		budget, err := throttle.ParseBudget("100/month")
		s := &studio{T: t, Frozen: f}
		s.ok(err)
		limiter, err := throttle.New(f.Client, throttle.Policy{Name: "video", Limits: []throttle.Limit{
			{Name: "jobs", Concurrency: 2}, {Name: "budget", Spend: budget},
		}})
		s.ok(err)
		s.line = line.Of(limiter)
		test(s)
	})
}

func (s *studio) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// submit starts a job that may run for an hour, and leaves it to no process.
func (s *studio) submit() *limit.Ticket {
	s.Helper()
	permit, probe, err := s.line.Reserve(s.Context(), aJob, 0, true)
	s.ok(err)
	if permit == nil {
		s.Fatalf("the job was denied: %+v", probe)
	}
	held, err := permit.Keep(s.Context(), ":task", time.Hour)
	if err != nil || !held {
		s.Fatalf("Keep gave %v, %v", held, err)
	}
	permit.HandOver()
	return permit.Ticket()
}

func (s *studio) end(ticket *limit.Ticket, how script.JobEnding, cents int64) {
	s.Helper()
	permit := s.line.Redeem(ticket, time.Now(), how)
	permit.Settle(limit.Cost{limit.UnitSpend: cents * limit.Currency / 100})
	s.ok(permit.Done(s.Context()))
}

func (s *studio) shows(jobs, slots, centsUsed, centsReserved int64) limit.Status {
	s.Helper()
	status, err := s.line.Status(s.Context(), limit.Request{})
	s.ok(err)
	const cent = limit.Currency / 100
	got := [4]int64{status.Jobs, status.Levels[0].Used, status.Levels[1].Used / cent, status.Levels[1].Reserved / cent}
	if want := [4]int64{jobs, slots, centsUsed, centsReserved}; got != want {
		s.Fatalf("the jobs, slots, cents used and cents reserved are %v, want %v", got, want)
	}
	return status
}

func TestAJobKeepsItsSlotAndMoneyWithNoProcessAndEndsOnce(t *testing.T) {
	inStudio(t, func(s *studio) {
		first := s.submit()
		s.Advance(20 * time.Minute)
		// A short call beside the job must not shorten the life of the keys that they share.
		call, _, err := s.line.Reserve(s.Context(), aJob, 0, true)
		s.ok(err)
		s.ok(call.Cancel(s.Context()))
		s.Advance(20 * time.Minute)
		if status := s.shows(1, 1, 100, 100); status.OldestJob != 40*time.Minute {
			s.Fatalf("the oldest job is %v old, want 40m", status.OldestJob)
		}
		for range 2 {
			s.end(first, script.JobEnding{Ran: true}, 40)
			s.shows(0, 0, 40, 0)
		}
	})
}

func TestAJobThatNobodyEndsIsChargedAtItsTimeout(t *testing.T) {
	inStudio(t, func(s *studio) {
		ticket := s.submit()
		s.Advance(time.Hour + time.Second)
		s.shows(0, 0, 100, 0)
		s.end(ticket, script.JobEnding{Ran: true}, 40)
		s.shows(0, 0, 40, 0)
	})
}

func TestAJobThatCannotBeFollowedKeepsItsSlotForAsLongAsJobsRun(t *testing.T) {
	inStudio(t, func(s *studio) {
		unseen := script.JobEnding{Unseen: true, Guess: 30 * time.Second}
		s.end(s.submit(), unseen, 100)
		s.Advance(29 * time.Second)
		s.shows(0, 1, 100, 0)
		s.Advance(2 * time.Second)
		s.shows(0, 0, 100, 0)

		ran := s.submit()
		s.Advance(3 * time.Minute)
		s.end(ran, script.JobEnding{Ran: true}, 100)
		lost := s.submit()
		s.end(lost, unseen, 100)
		s.Advance(179 * time.Second)
		s.end(lost, unseen, 100)
		s.shows(0, 1, 300, 0)
		s.Advance(2 * time.Second)
		s.shows(0, 0, 300, 0)
	})
}
