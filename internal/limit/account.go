package limit

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/recent"
	"github.com/sluice/sluice/internal/script"
)

// This file finds the tenants that have accounts of their own, by the credentials of their calls; see lua/feedback/accounts.lua.

const (
	// accountToldFor is how long, at the least, Redis is not told again of a tenant's credential.
	accountToldFor = 10 * time.Minute
	maxAccounts    = 100_000
	// maxUnrepeated is how many new credentials in a row show that a tenant's calls are each signed, and so name no account.
	maxUnrepeated = 3
)

// accounts is what Redis has answered this process.
type accounts struct {
	byTenant recent.Map[tenantAccount]
	// shared has the marks of the credentials that several tenants use.
	shared    recent.Map[bool]
	firstHost atomic.Pointer[string]
	manyHosts atomic.Bool
}

type tenantAccount struct {
	mark string
	own  bool
	// unrepeated counts the calls in a row that have each had a new credential.
	unrepeated int
	toldAt     time.Time
}

// Account is whose a call's credential is.
type Account struct {
	// Credential is its mark. NoteAccount leaves that empty for a credential that tenants share.
	Credential string
	// Cooling is set if the account has just been found, and is in a cooldown that an earlier admission has not seen.
	Cooling bool
}

// OwnCredential returns the mark of a credential that is one tenant's own. A tenant with a host of its own is also down alone.
func OwnCredential(hasOwnHost bool) string {
	if hasOwnHost {
		return script.OwnHostCredential
	}
	return script.OwnCredential
}

// IsOwnCredential reports whether a mark is one of OwnCredential's.
func IsOwnCredential(mark string) bool { return strings.HasPrefix(mark, script.OwnCredential) }

// markOf tells many thousands of secrets apart, and says nothing of them.
func markOf(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return base64.RawURLEncoding.EncodeToString(sum[:6])
}

// ownCredentialAt is OwnCredential for a call to a host. Tenants have their own hosts once two have been seen.
func (a *accounts) ownCredentialAt(host string) string {
	a.firstHost.CompareAndSwap(nil, &host)
	if *a.firstHost.Load() != host {
		a.manyHosts.Store(true)
	}
	return OwnCredential(a.manyHosts.Load())
}

// NoteAccount notes the credential of a request's call to a host. With endsHold, one that is new ends its tenant's hold.
func (l *Limiter) NoteAccount(ctx context.Context, r Request, secret, host string, endsHold bool) Account {
	if l.spec.OwnAccounts {
		return Account{Credential: l.accounts.ownCredentialAt(host)}
	}
	if secret == "" || len(l.spec.Pool) > 0 || l.spec.Scope == PerPolicy {
		return Account{}
	}
	tenant, mark := r.Value(PerTenant), markOf(secret)
	before := l.accounts.byTenant.Get(tenant)
	if !before.own && l.accounts.shared.Get(mark) {
		return Account{}
	}
	now := tenantAccount{mark: mark, own: before.own, toldAt: before.toldAt}
	if mark != before.mark {
		now.unrepeated = before.unrepeated + 1
	}
	request := script.AccountRequest{Mark: mark, EndsHold: endsHold}
	isNews := mark != before.mark || before.unrepeated > maxUnrepeated || time.Since(before.toldAt) > accountToldFor
	if now.unrepeated > maxUnrepeated {
		request.Mark, isNews = "", before.own
	}
	var account Account
	if isNews {
		request.Keys = l.Demand(r).Keys
		reply, err := script.Account.Run(ctx, l.runner, request)
		if err != nil {
			return account // the next call asks again
		}
		now.own, now.toldAt, account.Cooling = reply.Own, time.Now(), reply.Cooling
		if !reply.Own && request.Mark != "" {
			l.accounts.shared.Set(mark, true)
		}
	}
	l.accounts.byTenant.Set(tenant, now)
	if now.own {
		account.Credential = l.accounts.ownCredentialAt(host)
	}
	return account
}

// NoteRefusedCredential records that a tenant has cause to change its credential.
func (l *Limiter) NoteRefusedCredential(tenant string) {
	if known := l.accounts.byTenant.Get(tenant); known.own {
		known.unrepeated = 0
		l.accounts.byTenant.Set(tenant, known)
	}
}
