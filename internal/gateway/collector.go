package gateway

import (
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

const (
	// A crowd begins at crowdFrom requests that wait, and ends below half as many.
	crowdFrom = 1000
	// crowdGarbage is the garbage that may build up meanwhile, in percent of the memory in use.
	crowdGarbage = 20
)

// collector has garbage collected sooner while a crowd waits. By default Go lets it grow
// as large as the memory in use, which would double what each waiting request takes.
type collector struct {
	mu      sync.Mutex
	crowded atomic.Bool
	usual   int
}

// follow is told whenever the number of waiting requests has changed. It leaves alone an operator's own GOGC.
func (c *collector) follow(waiting *counter) {
	if !c.isBehind(waiting) || os.Getenv("GOGC") != "" {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.isBehind(waiting) {
		if c.crowded.Load() {
			debug.SetGCPercent(c.usual)
		} else {
			c.usual = debug.SetGCPercent(crowdGarbage)
		}
		c.crowded.Store(!c.crowded.Load())
	}
}

func (c *collector) isBehind(waiting *counter) bool {
	if c.crowded.Load() {
		return waiting.n.Load() < crowdFrom/2
	}
	return waiting.n.Load() >= crowdFrom
}
