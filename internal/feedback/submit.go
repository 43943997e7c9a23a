package feedback

// Fate is what is known of whether the API has carried out a call.
type Fate int

// The fates of a call.
const (
	// NoCall stands for the fate of a task's calls while it has made none.
	NoCall Fate = iota
	// TurnedAway is for a call that surely was not carried out.
	TurnedAway
	// Answered is for a call that got a good status.
	Answered
	// Doubtful is for any other.
	Doubtful
)

// NoteFate records what has become of an HTTP call of the task's.
func (c *Call) NoteFate(fate Fate) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fate != Doubtful {
		c.fate = fate
	}
}

// Fate is Doubtful if that of any of the task's HTTP calls is, and else that of the last.
func (c *Call) Fate() Fate {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.fate
}

// Conclude has the handler's error stand as it is: no bad reply puts the task back in line.
func (c *Call) Conclude() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.concluded = true
}

// IsConcluded reports whether Conclude has been called.
func (c *Call) IsConcluded() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.concluded
}
