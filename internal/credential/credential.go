// Package credential keeps the credentials that are fetched from a token service. They stay in this process's memory.
package credential

import (
	"context"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"
)

// MaxValueBytes bounds the value of one fetched header.
const MaxValueBytes = 16 << 10

// Credential is one answer of a token service.
type Credential struct {
	Header http.Header
	// Secrets has the values of those headers that are secret.
	Secrets []string
	// BaseURL is nil for the API's own.
	BaseURL *url.URL
	// Lasts is 0 if the service does not say.
	Lasts time.Duration

	renewAt, usableUntil time.Time
	// unproven is set while it replaces a credential that the API refused, and the API has not taken it.
	unproven atomic.Bool
}

// Taken records that the API has answered a call with the credential, and did not refuse that.
func (c *Credential) Taken() { c.unproven.Store(false) }

// Failure says why there is no credential. Its reason holds no secret.
type Failure struct {
	Reason string
	// Rejected is set if the service has answered, and will do no better until someone mends something.
	Rejected bool
	// Pending is set if the fetch goes on.
	Pending bool
	// Wait is when it is worth asking again, and For how long there has been no credential.
	Wait, For time.Duration
}

func (f *Failure) Error() string { return f.Reason }

type (
	credentialKey struct{}
	sourcesKey    struct{}
)

// With returns the context of a call that is made with a credential.
func With(ctx context.Context, c *Credential) context.Context {
	return context.WithValue(ctx, credentialKey{}, c)
}

// From returns a call's fetched credential, or nil.
func From(ctx context.Context) *Credential {
	c, _ := ctx.Value(credentialKey{}).(*Credential)
	return c
}

// Sources returns the source of a member's credentials, or nil if the config has them all.
type Sources func(member string) *Source

// WithSources returns the context of calls whose credentials come from a config.
func WithSources(ctx context.Context, s Sources) context.Context {
	return context.WithValue(ctx, sourcesKey{}, s)
}

// SourcesOf returns nil for calls whose callers bring their credentials.
func SourcesOf(ctx context.Context) Sources {
	s, _ := ctx.Value(sourcesKey{}).(Sources)
	return s
}
