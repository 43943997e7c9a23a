package limit

import "errors"

// Errors that package throttle exports.
var (
	ErrLapsed    = errors.New("sluice: the reservation lapsed")
	ErrLeaseLost = errors.New("sluice: the call lost its slot")
	ErrQueueFull = errors.New("sluice: the queue is full")
)

// ErrUnknownTenant is for a call whose tenant the token service does not know.
var ErrUnknownTenant = errors.New("unknown tenant")

// ErrInvalid matches a fault that Validate finds in a request's priority or cost.
var ErrInvalid = errors.New("the request is not valid")

type invalid struct{ error }

func (invalid) Is(target error) bool { return target == ErrInvalid }
