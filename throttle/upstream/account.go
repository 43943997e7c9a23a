package upstream

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/sluice/sluice/internal/credential"
	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/secret"
	"github.com/sluice/sluice/internal/timers"
)

// This file gives an admitted call its credentials, and tells the limiter whose they are.

// errAdmitAgain is for a call that has been given back, and whose request must wait anew.
var errAdmitAgain = errors.New("the call must be admitted again")

// fetched is a credential that a call has from a token service.
type fetched struct {
	*credential.Credential
	source *credential.Source
	tenant string
}

// noteCredentials takes note of the credentials that a request has for a member. endsHold is set if new ones should end their tenant's hold.
func (t *Transport) noteCredentials(req *http.Request, wanted limit.Request, member string, endsHold bool) limit.Account {
	limiter, text := line.Of(t.Limiter), secret.Of(req.Header, req.URL)
	var account limit.Account
	if areOfConfig := credential.SourcesOf(req.Context()) != nil; !areOfConfig {
		account = limiter.NoteAccount(req.Context(), wanted, text, req.URL.Host, endsHold)
	}
	if account.Credential == "" {
		account.Credential = limiter.UseCredential(member, text)
	}
	return account
}

// direct returns the copy of a request that an admitted call is to send. After an error, the call has been given back.
func (t *Transport) direct(c *call, r *request) (*http.Request, error) {
	ctx, member := c.ctx, c.payer.Grant().Member
	if member != "" {
		ctx = feedback.WithMember(ctx, member)
	}
	if sources := credential.SourcesOf(ctx); sources != nil && sources(member) != nil {
		if err := c.fetch(r.Context(), sources(member)); err != nil {
			return nil, err
		}
		ctx, c.mayRenew = credential.With(ctx, c.fetched.Credential), !r.renewed && r.canRewind()
	}
	out := r.Clone(ctx)
	if t.Direct != nil {
		t.Direct(out, member)
		if out.Host == r.URL.Host {
			out.Host = out.URL.Host
		}
	}
	if c.fetched != nil {
		return out, nil
	}
	if t.Direct != nil {
		r.account = t.noteCredentials(out, c.payer.Request(), member, false)
	}
	if r.account.Cooling {
		// The call was admitted before its account was known to be the one that is cooling down.
		r.account.Cooling = false
		c.caller.giveBack(c)
		return nil, errAdmitAgain
	}
	c.payer.Credential, c.payer.TokenChanges = r.account.Credential, limit.IsOwnCredential(r.account.Credential)
	return out, nil
}

// fetch gets a call's credential. A call that has to wait for it is given back,
// so that it holds no slot meanwhile, and does not go in a bunch with the others that have waited.
func (c *call) fetch(ctx context.Context, source *credential.Source) error {
	limiter, member, tenant := c.payer.Limiter(), c.payer.Grant().Member, c.payer.Request().Value(limit.PerTenant)
	got, err := source.Get(ctx, tenant, timers.Lateness/2)
	if err != nil {
		c.caller.giveBack(c)
	}
	if failure, ok := errors.AsType[*credential.Failure](err); ok && failure.Pending {
		if _, err = source.Get(ctx, tenant, c.caller.fetchPatience()); err == nil {
			return errAdmitAgain
		}
	}
	switch {
	case source.PerTenant:
		c.payer.Credential = limit.OwnCredential(err == nil && got.BaseURL != nil)
	case err == nil:
		c.payer.Credential = limiter.Rotate(member, source.Identity)
	default:
		c.payer.Credential = limiter.LackCredential(member, source.Identity)
	}
	c.fetched, c.payer.TokenChanges = &fetched{got, source, tenant}, true
	if err == nil {
		c.payer.NoteCredited(ctx)
	}
	return err
}

// lack tells the fleet that a call has no credential, which is never its task's fault.
func (c *call) lack(failure *credential.Failure) outcome {
	refusal := feedback.Refusal{Kind: feedback.NoCredential, Wait: failure.Wait, Reason: failure.Reason, Certain: true, LackedFor: failure.For}
	refusal.LacksAll = !failure.Pending && c.fetched.source.HasNone()
	if failure.Rejected {
		refusal.Kind = feedback.Blocked
	}
	_ = c.payer.Refuse(c.ctx, refusal)
	c.reply = Reply{Class: Blocked, Reason: failure.Reason}
	c.caller.heard(c, c.reply)
	return outcome{err: failure, reply: c.reply}
}

// renews reports whether a reply refuses the call's fetched credential, and the request is to go again with a new one.
// Some APIs say so in a 2xx. An account that has no credit needs no new credential.
func (c *call) renews(reply Reply) bool {
	if c.fetched == nil || c.status == 0 {
		return false
	}
	if reply.Class != Blocked {
		c.fetched.Taken()
		return false
	}
	if mayHaveExpired := c.status == http.StatusUnauthorized || c.status/100 == 2; !mayHaveExpired || strings.Contains(reply.Reason, noCredit) {
		c.fetched.source.Forget(c.fetched.tenant, c.fetched.Credential)
		return false
	}
	return c.fetched.source.Refuse(c.fetched.tenant, c.fetched.Credential) && c.mayRenew && c.unjudged == nil
}
