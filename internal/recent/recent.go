// Package recent remembers things for a while, in bounded memory.
package recent

import (
	"sync"
	"time"
)

// Map keeps an entry for at least Lasts and less than twice that, unless it is set again. It forgets sooner
// if more than Most entries are set in that time. It is safe for concurrent use.
type Map[V comparable] struct {
	Lasts time.Duration
	Most  int

	mu           sync.Mutex
	newer, older map[string]V
	// since is when newer was begun.
	since time.Time
}

// Get returns a key's value, or the zero value.
func (m *Map[V]) Get(key string) V {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.age()
	if value, found := m.newer[key]; found {
		return value
	}
	return m.older[key]
}

// Set gives a key a value.
func (m *Map[V]) Set(key string, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.age()
	m.newer[key] = value
}

func (m *Map[V]) age() {
	switch age := time.Since(m.since); {
	case age >= 2*m.Lasts:
		m.newer, m.older, m.since = map[string]V{}, nil, time.Now()
	case age >= m.Lasts:
		m.newer, m.older, m.since = map[string]V{}, m.newer, m.since.Add(m.Lasts)
	case len(m.newer) >= m.Most:
		m.newer, m.older, m.since = map[string]V{}, m.newer, time.Now()
	}
}
