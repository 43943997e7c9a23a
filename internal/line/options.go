package line

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
)

// CallOptions is what a context says of the HTTP calls that are made with it.
type CallOptions struct {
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

type callOptionsKey struct{}

// WithCallOptions returns a context that carries terms.
func WithCallOptions(ctx context.Context, t CallOptions) context.Context {
	return context.WithValue(ctx, callOptionsKey{}, t)
}

// CallOptionsOf returns a context's terms, or the zero ones.
func CallOptionsOf(ctx context.Context) CallOptions {
	t, _ := ctx.Value(callOptionsKey{}).(CallOptions)
	return t
}
