// Package throttle is a rate limiter that a fleet shares through Redis.
//
// A [Policy] is the limits that guard one API: requests a second, tokens a
// minute, a daily cap, calls in flight, each overall or for every tenant. A
// [Limiter] checks all of them in one atomic step on Redis's clock, and charges
// all or none. Its answer is a [Probe].
//
// Most callers want [Limiter.Wait], which blocks until a call may go.
// [Limiter.Allow] suits a server that turns requests away, and
// [Limiter.Reserve] a caller that wants to know the wait and then choose.
//
// The package knows nothing of queues. Package worker paces asynq tasks with it,
// and [NewLocal] gives the same limiter without Redis.
package throttle
