package upstream

import (
	"context"
	"net/http"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/secret"
)

// This file tells the limiter whose credentials a call has.

// noteCredentials takes note of the credentials that a request has for a member. endsHold is set if new ones should end their tenant's hold.
func (t *Transport) noteCredentials(req *http.Request, wanted limit.Request, member string, endsHold bool) limit.Account {
	limiter, text := line.Of(t.Limiter), secret.Of(req.Header, req.URL)
	var account limit.Account
	if !line.CallOptionsOf(req.Context()).SharesAccount {
		account = limiter.NoteAccount(req.Context(), wanted, text, endsHold)
	}
	if account.Credential == "" {
		account.Credential = limiter.UseCredential(member, text)
	}
	return account
}

// direct returns the copy of a request that an admitted call is to send. It returns nil if the call has been
// given back, because its account is in a cooldown that was not known to be its own. The request must then wait anew.
func (t *Transport) direct(ctx context.Context, c *call, r *request) *http.Request {
	member := c.payer.Grant().Member
	if member != "" {
		ctx = feedback.WithMember(ctx, member)
	}
	out := r.Clone(ctx)
	if t.Direct != nil {
		t.Direct(out, member)
		if out.Host == r.URL.Host {
			out.Host = out.URL.Host
		}
		r.account = t.noteCredentials(out, c.payer.Request(), member, false)
	}
	c.payer.Credential = r.account.Credential
	if r.account.Cooling {
		r.account.Cooling = false
		c.caller.giveBack(c)
		return nil
	}
	return out
}
