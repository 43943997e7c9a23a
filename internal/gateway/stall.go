package gateway

import (
	"errors"
	"net"
	"os"
	"time"
)

// replyStall is how long a client may take nothing of a reply. Its call holds slots meanwhile.
const replyStall = 30 * time.Second

// stallListener accepts connections whose writes fail once the client has taken nothing for a time.
type stallListener struct {
	net.Listener
	stall time.Duration
}

func (l stallListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return stallConn{conn, l.stall}, nil
}

type stallConn struct {
	net.Conn
	stall time.Duration
}

// triesPerStall is how often a blocked write is tried within the stall time. The kernel wakes a
// writer only when much of its buffer is free, so one long wait would miss a slow reader's progress.
const triesPerStall = 30

func (c stallConn) Write(p []byte) (written int, err error) {
	for progressed := time.Now(); ; {
		_ = c.SetWriteDeadline(time.Now().Add(c.stall / triesPerStall)) // on a closed connection, the write fails too
		n, err := c.Conn.Write(p[written:])
		written += n
		if n > 0 {
			progressed = time.Now()
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(progressed) >= c.stall {
			return written, err
		}
	}
}

// CloseWrite lets the server end a reply cleanly while the client is still sending.
func (c stallConn) CloseWrite() error {
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		return tcp.CloseWrite()
	}
	return nil
}
