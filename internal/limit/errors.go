package limit

import "errors"

// Errors that package throttle exports.
var (
	ErrLapsed    = errors.New("sluice: the reservation lapsed")
	ErrLeaseLost = errors.New("sluice: the call lost its slot")
	ErrQueueFull = errors.New("sluice: the queue is full")
)
