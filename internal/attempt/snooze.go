package attempt

import "time"

// Snooze is the error of a handler that has done its work for now, and is to run again later.
type Snooze struct{ After time.Duration }

func (s *Snooze) Error() string { return "sluice: snoozed for " + s.After.String() }
