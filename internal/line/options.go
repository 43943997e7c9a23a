package line

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/feedback"
	"github.com/sluice/sluice/internal/limit"
)

// CallOptions is what a context says of the HTTP calls that are made with it.
type CallOptions struct {
	// Request has the calls' tenant, priority and keys.
	Request limit.Request
	// Remote is set for a request that the gateway passes on.
	Remote Remote
	// AsAdmitted is set if a task's first call is just what the task was admitted for, and so need not be read again.
	AsAdmitted bool
	// LeavesBody is set if a request's body is not to be read, since it holds files and asks for no stream.
	LeavesBody bool
	// HoldsFiles is set if a good reply may hold files, so that no rule needs it in memory. SettledApart is set if no unit does.
	HoldsFiles, SettledApart bool
	// Observe, if not nil, is told of each call as it ends.
	Observe func(Outcome)
}

// Outcome is what has become of one HTTP call.
type Outcome struct {
	// Sent is set if a byte of the request may have been written.
	Sent bool
	// Accepted is set for a success, and Final for a failure that no retry will mend. Reason words any failure.
	Accepted, Final bool
	Reason          string
	// Refused is set if the API has turned the call away for its rate, its quota or its key.
	Refused bool
	// Spend is what the call is charged, in billionths.
	Spend int64
}

// NoAnswerError takes the place of a good status whose body lacks the answer, or of that body's end.
type NoAnswerError struct{ Reason string }

func (e *NoAnswerError) Error() string { return e.Reason }

// Remote is a request that the gateway passes on. It has a GetBody if it has a body.
type Remote interface {
	// Admit waits for the request's turn, which may have come already. Each further call is for another try.
	Admit() (*feedback.Call, error)
	// PassOver has the further tries go to another member than this one.
	PassOver(member string)
	// Patience is how long the request may still wait, and Timeout bounds each call.
	Patience() time.Duration
	Timeout() time.Duration
}

type callOptionsKey struct{}

// WithCallOptions returns a context that carries options.
func WithCallOptions(ctx context.Context, t CallOptions) context.Context {
	return context.WithValue(ctx, callOptionsKey{}, t)
}

// CallOptionsOf returns a context's options, or the zero value.
func CallOptionsOf(ctx context.Context) CallOptions {
	t, _ := ctx.Value(callOptionsKey{}).(CallOptions)
	return t
}
