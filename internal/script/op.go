// Package script runs the one Lua script that keeps a policy's limits, its line
// and what its API has said. The script runs in Redis, or in an in-process store.
//
// Each operation has a request and a reply, which are structs in this package,
// and a file in lua/ops, which gets and returns tables with the same fields.
// Operations of concurrent callers go together in one run.
package script

import (
	"context"
	"reflect"
)

// trait is something that the runner must know of an operation.
type trait uint8

const (
	// applyOnce marks an operation that must not apply twice if the script is resent.
	applyOnce trait = 1 << iota
	// tryWhileDown marks an operation that is tried even while Redis is thought to be down.
	tryWhileDown
	// voidsReservations marks an operation that may void reservations.
	voidsReservations
	// yields marks an operation that lets the others go first while too many wait for one run.
	yields
)

// signature describes an operation, whatever its types.
type signature struct {
	name           string
	traits         trait
	request, reply *layout
}

// signatures has every operation, for source.
var signatures []*signature

// Op is an operation with the request Q and the reply R.
type Op[Q, R any] struct{ *signature }

// None is the request or reply of an operation that needs none.
type None struct{}

func define[Q, R any](name string, traits trait) Op[Q, R] {
	s := &signature{name, traits, layoutOf(reflect.TypeFor[Q]()), layoutOf(reflect.TypeFor[R]())}
	signatures = append(signatures, s)
	return Op[Q, R]{s}
}

func (o Op[Q, R]) call(request *Q, reply *R) *Call {
	return &Call{signature: o.signature, request: reflect.ValueOf(request).Elem(), reply: reflect.ValueOf(reply).Elem()}
}

// Piggyback returns the operation in the form that [Options.Piggyback] gives it, and that [Op.RunAfter] takes.
func (o Op[Q, R]) Piggyback(request Q) *Call { return o.call(&request, new(R)) }

// Run runs the operation.
func (o Op[Q, R]) Run(ctx context.Context, r *Runner, request Q) (R, error) {
	return o.RunWithUndo(ctx, r, request, nil)
}

// RunWithUndo is Run for an operation that takes something which must be given back.
// If the context ends while the script is out, late gets the reply.
func (o Op[Q, R]) RunWithUndo(ctx context.Context, r *Runner, request Q, late func(R)) (R, error) {
	reply := new(R)
	c := o.call(&request, reply)
	if late != nil {
		c.undo = func() { late(*reply) }
	}
	if err := r.do(ctx, c); err != nil {
		return *new(R), err
	}
	return *reply, nil
}

// RunNamed is Run that also returns the nonce of the run which carried the operation, or "" if that run had none.
func (o Op[Q, R]) RunNamed(r *Runner, request Q) (reply R, nonce string, err error) {
	return o.RunAfter(r, nil, request)
}

// RunAfter is RunNamed for an operation that follows another in one run, with nothing between them. lead may be nil.
func (o Op[Q, R]) RunAfter(r *Runner, lead *Call, request Q) (reply R, nonce string, err error) {
	c := o.call(&request, &reply)
	c.lead = lead
	err = r.do(context.Background(), c)
	return reply, c.nonce, err
}

// RunAll runs the operation for each request, in order and in few round trips.
// After an error, it returns the replies that came before it.
func (o Op[Q, R]) RunAll(r *Runner, requests []Q) ([]R, error) {
	replies, calls := make([]R, len(requests)), make([]*Call, len(requests))
	for i := range requests {
		calls[i] = o.call(&requests[i], &replies[i])
	}
	answered, err := r.doAll(calls)
	return replies[:answered], err
}
