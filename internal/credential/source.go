package credential

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/recent"
)

const (
	// MaxKept is how many tenants' credentials a source keeps. It keeps at least the half that were used last.
	MaxKept = 50_000
	// FetchTimeout bounds one fetch.
	FetchTimeout = 30 * time.Second
	// usualLife is how long a credential is kept if its service names no time.
	usualLife = time.Hour
	// forgottenAfter is how long a tenant's credential may lie unused, at the least.
	forgottenAfter = 12 * time.Hour

	// A credential is renewed when a fifth of its life is left, and no longer sent when a tenth is; or with these left, if that is less.
	renewBefore, dropBefore = 5 * time.Minute, 30 * time.Second
	// After a failure, the next fetch waits from firstPause, doubling up to lastPause.
	firstPause, lastPause = time.Second, 8 * time.Second
	// A call that finds a fetch going on asks again after a quarter of the time that it has taken, within these bounds.
	soonestLook, latestLook = time.Second / 4, 2 * time.Second
)

// Fetch asks a token service. refresh is set if the API has refused its last answer. Any error but a *Failure fails the calls that wait.
type Fetch func(ctx context.Context, tenant string, refresh bool) (*Credential, error)

// Source is one token service, and what it has answered. It is safe for concurrent use.
type Source struct {
	// Identity stands for all the settings, secret ones too.
	Identity string
	// PerTenant is set if each tenant has a credential of its own.
	PerTenant bool

	fetch Fetch
	kept  atomic.Pointer[kept]
}

type kept struct {
	// mu guards every entry.
	mu       sync.Mutex
	byTenant recent.Map[*entry]
	// anyUntil is when the last of its credentials ends, in Unix seconds.
	anyUntil atomic.Int64
}

type entry struct {
	current *Credential
	// lackedSince is when a call first found no credential, or zero while there is one.
	lackedSince time.Time
	// refused is set from when the API refuses a credential until another has been fetched.
	refused bool
	// fetching is closed at the end of the fetch that began at fetchBegan. It is nil while there is none.
	fetching   chan struct{}
	fetchBegan time.Time
	// err is that of the last fetch, and no other begins for a pause after failedAt.
	err      error
	failedAt time.Time
	pause    time.Duration
}

// NewSource returns a source that has fetched nothing yet.
func NewSource(identity string, perTenant bool, fetch Fetch) *Source {
	s := &Source{Identity: identity, PerTenant: perTenant, fetch: fetch}
	s.kept.Store(&kept{byTenant: recent.Map[*entry]{Lasts: forgottenAfter, Most: MaxKept / 2}})
	return s
}

// Inherit takes over what the same service has answered under an older config. Either source may be nil.
func (s *Source) Inherit(older *Source) {
	if s != nil && older != nil && s.Identity == older.Identity {
		s.kept.Store(older.kept.Load())
	}
}

// lock returns a tenant's entry, with its lock held.
func (s *Source) lock(tenant string) (*entry, *sync.Mutex) {
	if !s.PerTenant {
		tenant = ""
	}
	k := s.kept.Load()
	k.mu.Lock()
	e := cmp.Or(k.byTenant.Get(tenant), &entry{})
	k.byTenant.Set(tenant, e)
	return e, &k.mu
}

// Get returns a tenant's credential. If that has to be fetched, it waits until the fetch has taken as long as its patience.
func (s *Source) Get(ctx context.Context, tenant string, patience time.Duration) (*Credential, error) {
	e, mu := s.lock(tenant)
	defer mu.Unlock()
	now := time.Now()
	if e.current != nil && now.After(e.current.usableUntil) {
		e.current = nil
	}
	if e.current == nil && e.lackedSince.IsZero() {
		e.lackedSince = now
	}
	isDue := e.current == nil || now.After(e.current.renewAt)
	if isDue && e.fetching == nil && now.Sub(e.failedAt) >= e.pause {
		e.fetching, e.fetchBegan = make(chan struct{}), now
		go s.fetchInto(e, mu, tenant, e.refused)
	}
	if fetching := e.fetching; e.current == nil && fetching != nil {
		waiting, cancel := context.WithDeadline(ctx, e.fetchBegan.Add(patience))
		defer cancel()
		mu.Unlock()
		select {
		case <-fetching:
		case <-waiting.Done():
		}
		mu.Lock()
	}
	if e.current != nil {
		return e.current, nil
	}
	return nil, cmp.Or(ctx.Err(), e.lack())
}

// lack says why an entry has no credential.
func (e *entry) lack() error {
	lack := Failure{Reason: "the token service has not answered yet"}
	if failure, mayPass := errors.AsType[*Failure](e.err); mayPass {
		lack = *failure
	} else if e.err != nil && e.fetching == nil {
		return e.err
	}
	lack.Wait, lack.For = max(e.pause-time.Since(e.failedAt), soonestLook), time.Since(cmp.Or(e.lackedSince, time.Now()))
	if e.fetching != nil || e.err == nil {
		lack.Pending, lack.Wait = true, min(max(time.Since(e.fetchBegan)/4, soonestLook), latestLook)
	}
	return &lack
}

// fetchInto outlives the call that began it, since other calls may wait for it.
func (s *Source) fetchInto(e *entry, mu *sync.Mutex, tenant string, refresh bool) {
	ctx, cancel := context.WithTimeout(context.Background(), FetchTimeout)
	defer cancel()
	c, err := s.fetch(ctx, tenant, refresh)
	mu.Lock()
	defer mu.Unlock()
	close(e.fetching)
	e.fetching, e.err = nil, err
	if err != nil {
		e.failedAt, e.pause = time.Now(), min(max(2*e.pause, firstPause), lastPause)
		if !errors.As(err, new(*Failure)) {
			e.current = nil // the tenant is gone
		}
		return
	}
	life := cmp.Or(c.Lasts, usualLife)
	c.renewAt, c.usableUntil = time.Now().Add(life-min(life/5, renewBefore)), time.Now().Add(life-min(life/10, dropBefore))
	c.unproven.Store(refresh)
	k := s.kept.Load()
	k.anyUntil.Store(max(k.anyUntil.Load(), c.usableUntil.Unix()))
	e.current, e.refused, e.pause, e.lackedSince = c, false, 0, time.Time{}
}

// HasNone reports whether the source has no credential for any tenant, as in a process that has just started.
func (s *Source) HasNone() bool { return s.kept.Load().anyUntil.Load() < time.Now().Unix() }

// Forget has the next call fetch anew, in case the account that a credential is for has been mended.
func (s *Source) Forget(tenant string, c *Credential) {
	e, mu := s.lock(tenant)
	defer mu.Unlock()
	if e.current == c {
		e.current = nil
	}
}

// Refuse forgets a credential that the API has refused. It reports whether a new one is worth a try at once.
// It is not if this one was new itself, and the API has refused it from the start.
func (s *Source) Refuse(tenant string, c *Credential) (mayPass bool) {
	e, mu := s.lock(tenant)
	defer mu.Unlock()
	if e.current == c {
		e.current, e.refused = nil, true
	}
	return !c.unproven.Load()
}
