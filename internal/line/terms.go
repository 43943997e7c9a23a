package line

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
)

// Terms is what a context says of the HTTP calls that are made with it.
type Terms struct {
	// Request has their tenant and the like.
	Request limit.Request
	// Remote is set for a request that the gateway passes on.
	Remote Remote
}

// Remote is a request that the gateway passes on. It has a GetBody if it has a body.
type Remote interface {
	// Admit waits for its turn, which it may have had already. Each further call is for another try.
	Admit() (*feedback.Call, error)
	// Patience is how long it may still wait, and Timeout bounds each call.
	Patience() time.Duration
	Timeout() time.Duration
}

type termsKey struct{}

// WithTerms returns a context that carries terms.
func WithTerms(ctx context.Context, t Terms) context.Context {
	return context.WithValue(ctx, termsKey{}, t)
}

// TermsOf returns a context's terms, or the zero ones.
func TermsOf(ctx context.Context) Terms {
	t, _ := ctx.Value(termsKey{}).(Terms)
	return t
}
