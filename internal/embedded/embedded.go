// Package embedded runs a Redis inside the process, for those who have none.
package embedded

import (
	"crypto/rand"
	"time"

	"github.com/alicebob/miniredis/v2"
)

// TopRate is about the most tasks a second that the embedded Redis carries.
const TopRate = 400

const tick = time.Second / 2

// Redis listens on loopback with a random password, and keeps nothing on disk.
type Redis struct {
	// URL holds the password.
	URL string

	server *miniredis.Miniredis
	done   chan struct{}
}

// Start starts a server.
func Start() (*Redis, error) {
	r := &Redis{server: miniredis.NewMiniRedis(), done: make(chan struct{})}
	password := rand.Text()
	r.server.RequireAuth(password)
	if err := r.server.StartAddr("127.0.0.1:0"); err != nil {
		return nil, err
	}
	r.URL = "redis://:" + password + "@" + r.server.Addr()
	go r.expireKeys()
	return r, nil
}

// expireKeys stands in for the passing of time, which miniredis does not notice.
func (r *Redis) expireKeys() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			r.server.FastForward(tick)
		case <-r.done:
			return
		}
	}
}

// Close stops the server.
func (r *Redis) Close() {
	close(r.done)
	r.server.Close()
}
