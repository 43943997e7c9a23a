package upstream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"time"
)

const (
	// idleCheck is how often a task's open reply is looked at, in case the task's next call waits for its slot.
	idleCheck = 50 * time.Millisecond
	// maxReadAhead is the most of such a reply that is read into memory.
	maxReadAhead = 64 << 20
)

// watched is a reply's body. It ends its call when it has been read or closed, or with the context if it is dropped.
type watched struct {
	body io.ReadCloser
	call *call
	stop func() bool

	// mu is held while the body is being read.
	mu sync.Mutex
	// ahead has what has been read before its time, and err what follows that.
	ahead bytes.Buffer
	err   error
	// wasRead is set by each Read, and cleared by each look at whether the reply is idle.
	wasRead bool
}

func (c *call) watch(body io.ReadCloser) *watched {
	w := &watched{body: body, call: c, stop: context.AfterFunc(c.ctx, func() { _ = c.end(c.ctx.Err()) })}
	if c.hasTasksPermit() {
		c.payer.BeforeDone(func() { _ = c.end(context.Canceled) })
	}
	if c.task != nil && c.payer.Limiter().Leased() {
		time.AfterFunc(idleCheck, w.checkIdle)
	}
	return w
}

func (w *watched) Read(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wasRead = true
	if w.ahead.Len() > 0 {
		return w.ahead.Read(p)
	}
	return w.readBody(p)
}

func (w *watched) readBody(p []byte) (int, error) {
	if w.err != nil {
		return 0, w.err
	}
	n, err := w.body.Read(p)
	reachedEnd := errors.Is(err, io.EOF)
	w.call.feed(p[:n], reachedEnd)
	if reachedEnd {
		w.err = cmp.Or(w.call.end(nil), err)
	} else if err != nil {
		w.err = err
		_ = w.call.end(err)
	}
	return n, w.err
}

// checkIdle reads the rest of a reply that nobody reads, while another call of its task waits for a slot.
// The handler may be waiting for that call before it reads on, and the two would then wait for each other.
func (w *watched) checkIdle() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.call.hasEnded() {
		return
	}
	if w.wasRead || !w.call.task.HasWaitingCall() {
		w.wasRead = false
		time.AfterFunc(idleCheck, w.checkIdle)
		return
	}
	_, _ = io.CopyN(&w.ahead, readerFunc(w.readBody), maxReadAhead) // w.err has any error
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (w *watched) Close() error {
	if w.call.release != nil {
		defer w.call.release()
	}
	defer func() { _ = w.call.end(nil) }()
	w.stop()
	return w.body.Close()
}

func (c *call) hasEnded() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ended
}
