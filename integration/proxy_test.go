//go:build unix && slow

package integration

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/rig"
)

// proxy stands before a server, and delays its replies or cuts its connections.
type proxy struct {
	net.Listener
	delay atomic.Int64
	conns sync.Map
}

func startProxy(t *testing.T, target string) *proxy {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	p := &proxy{Listener: listener}
	t.Cleanup(func() { _ = p.Close() })
	go func() {
		for {
			client, err := p.Accept()
			if err != nil {
				return
			}
			if server, err := net.Dial("tcp", target); err == nil {
				go p.copy(server, client, new(atomic.Int64))
				go p.copy(client, server, &p.delay)
			}
		}
	}()
	return p
}

func (p *proxy) copy(to, from net.Conn, delay *atomic.Int64) {
	p.conns.Store(to, nil)
	defer func() { _ = to.Close() }()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		time.Sleep(time.Duration(delay.Load()))
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}

// cut loses the replies that are on their way.
func (p *proxy) cut() {
	for conn := range p.conns.Range {
		_ = conn.(net.Conn).Close()
	}
}
