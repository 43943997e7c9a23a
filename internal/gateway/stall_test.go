package gateway

import (
	"errors"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestWriteFailsOnlyOnceTheClientHasStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, client := net.Pipe()
		const pause, reads = replyStall - 5*time.Second, 4
		go func() {
			for range reads {
				time.Sleep(pause)
				_, _ = client.Read(make([]byte, 1))
			}
		}()
		start := time.Now()
		n, err := stallConn{server, replyStall}.Write(make([]byte, 10))
		stalled := time.Since(start) - reads*pause
		if n != reads || !errors.Is(err, os.ErrDeadlineExceeded) || stalled < replyStall || stalled > replyStall+2*time.Second {
			t.Errorf("wrote %d bytes, and got %v after a stall of %v", n, err, stalled)
		}
	})
}
