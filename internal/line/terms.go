package line

import (
	"context"

	"github.com/sluice/sluice/internal/limit"
)

// Terms is what a context says of the HTTP calls that are made with it.
type Terms struct {
	// Request has their tenant and the like.
	Request limit.Request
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
