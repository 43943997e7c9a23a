package limit

import (
	"crypto/sha256"
	"encoding/base64"
	"time"
)

// noCredential stands for none, and for the many of a process whose tenants bring their own.
const noCredential = "-"

// mixedFor is how long a second change of credential shows that a process has many.
const mixedFor = 10 * time.Minute

// credentials is what a limiter knows of the keys with which its calls are made. Limiter.mu guards it.
type credentials struct {
	last       string
	changed    time.Time
	mixedUntil time.Time
}

// Credential returns the mark of the key with which this process calls the API.
// A hold is that key's alone, so another worker with a new one goes on.
func (l *Limiter) Credential() string { return *l.credential.Load() }

// UseCredential notes the key of a call, and returns the mark that it counts under.
func (l *Limiter) UseCredential(secret string) string {
	if secret == "" {
		return l.Credential()
	}
	// Three bytes of a hash tell keys apart, and say nothing of them.
	sum := sha256.Sum256([]byte(secret))
	mark := base64.RawURLEncoding.EncodeToString(sum[:3])
	l.mu.Lock()
	c, now := &l.credentials, time.Now()
	if c.last != "" && mark != c.last {
		if now.Sub(c.changed) < time.Minute {
			c.mixedUntil = now.Add(mixedFor)
		}
		c.changed = now
	}
	if c.last = mark; now.Before(c.mixedUntil) {
		mark = noCredential
	}
	changed := mark != l.Credential()
	if changed {
		l.credential.Store(&mark)
		l.runner.Refresh()
	}
	l.mu.Unlock()
	if changed {
		l.Freed()
	}
	return mark
}
