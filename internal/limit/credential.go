package limit

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"maps"
	"strings"
	"time"
)

// noCredential is the mark of a process with no credential, or with many that are no tenant's own.
const noCredential = "-"

// mixedFor is how long a second change of credential shows that a process has many.
const mixedFor = 10 * time.Minute

// credentials is what a limiter knows of the keys with which the calls to one member are made. Limiter.mu guards it.
type credentials struct {
	last       string
	changed    time.Time
	mixedUntil time.Time
}

// Credential returns the mark of the key with which this process calls the API, or one
// member of its pool. A hold stops only that key, so a worker with a new key goes on.
func (l *Limiter) Credential(member string) string {
	mark := cmp.Or((*l.credentialMarks.Load())[member], noCredential)
	if member == "" {
		return mark
	}
	return member + ":" + mark
}

func (l *Limiter) allCredentials() string {
	var all []string
	for _, m := range l.spec.Pool {
		all = append(all, l.Credential(m.Name))
	}
	return cmp.Or(strings.Join(all, "/"), l.Credential(""))
}

// UseCredential notes the key of a call, and returns the mark that it counts under.
func (l *Limiter) UseCredential(member, secret string) string {
	if secret == "" {
		return l.Credential(member)
	}
	// Three bytes of a hash tell keys apart, and say nothing of them.
	sum := sha256.Sum256([]byte(secret))
	mark := base64.RawURLEncoding.EncodeToString(sum[:3])
	l.mu.Lock()
	c, now := l.credentials[member], time.Now()
	if c.last != "" && mark != c.last {
		if now.Sub(c.changed) < time.Minute {
			c.mixedUntil = now.Add(mixedFor)
		}
		c.changed = now
	}
	c.last = mark
	if now.Before(c.mixedUntil) {
		mark = noCredential
	}
	l.credentials[member] = c
	changed := l.setMark(member, mark)
	used := l.Credential(member)
	l.mu.Unlock()
	if changed {
		l.Freed()
	}
	return used
}

// Rotate is UseCredential for a key that is known to replace the last, however soon.
func (l *Limiter) Rotate(member, secret string) string {
	l.mu.Lock()
	delete(l.credentials, member)
	l.mu.Unlock()
	return l.UseCredential(member, secret)
}

// LackCredential is Rotate for a process that cannot fetch a token. Its mark is its own, so that its hold stops no process that has one.
func (l *Limiter) LackCredential(member, secret string) string {
	return l.Rotate(member, secret+l.worker)
}

// setMark reports whether the mark is new. The lock is held.
func (l *Limiter) setMark(member, mark string) bool {
	old := (*l.credentialMarks.Load())[member]
	if old == mark {
		return false
	}
	if old != "" && old != noCredential {
		l.disowned.Store(new(l.Credential(member)))
	}
	marks := maps.Clone(*l.credentialMarks.Load())
	marks[member] = mark
	l.credentialMarks.Store(&marks)
	l.runner.Refresh()
	return true
}
