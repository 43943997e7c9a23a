package limit

import (
	"encoding/json"
	"strings"
	"time"
)

const (
	day = 24 * time.Hour
	// Month is the period that a fixed window takes as a calendar month.
	Month = 30 * day
)

// Zone is the time zone of a fixed window.
type Zone struct{ *time.Location }

type storedZone struct {
	Name   string `json:"name"`
	Offset int    `json:"offset"`
}

// MarshalJSON stores the name, and the offset for a reader that does not know it.
func (z Zone) MarshalJSON() ([]byte, error) {
	_, offset := time.Now().In(z.Location).Zone()
	return json.Marshal(storedZone{z.String(), offset})
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (z *Zone) UnmarshalJSON(data []byte) error {
	var stored storedZone
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	z.Location = time.FixedZone(stored.Name, stored.Offset)
	if known, err := time.LoadLocation(stored.Name); err == nil && stored.Name != "" && stored.Name != "Local" {
		z.Location = known
	}
	return nil
}

// windows describes the windows around a time for fixed.lua, and says between
// which times the description holds. An end of 0 means always.
func (z *Zone) windows(period time.Duration, around time.Time) (extra string, from, to int64) {
	local := around.In(z.Location)
	if period <= time.Hour || day%period != 0 && period%day != 0 {
		_, offset := local.Zone()
		shift := (time.Duration(offset)*time.Second%period + period) % period
		if start, end := local.ZoneBounds(); !end.IsZero() {
			return micros(shift), max(start.UnixMicro(), 0), end.UnixMicro()
		}
		return micros(shift), 0, 0
	}
	var bounds []string
	for i := -1; i <= 6; i++ {
		bounds = append(bounds, itoa(boundary(local, period, i).UnixMicro()))
	}
	return strings.Join(bounds, ","), boundary(local, period, -1).UnixMicro(), boundary(local, period, 4).UnixMicro()
}

// boundary is the start of the nth window after the one that holds t.
func boundary(t time.Time, period time.Duration, n int) time.Time {
	wall := wallClock(t)
	switch period {
	case Month:
		wall = time.Date(wall.Year(), wall.Month()+time.Month(n), 1, 0, 0, 0, 0, time.UTC)
	default:
		// Go's zero time is a Monday at midnight, so weeks begin then.
		wall = wall.Truncate(period).Add(time.Duration(n) * period)
	}
	at := time.Date(wall.Year(), wall.Month(), wall.Day(), wall.Hour(), wall.Minute(), wall.Second(), 0, t.Location())
	start, end := at.ZoneBounds()
	switch shown := wallClock(at); {
	case shown.Before(wall):
		return end // the clocks skipped that time, and the window begins when they did
	case shown.After(wall):
		return start
	}
	return at
}

// wallClock is what the clocks show at t, as if that were UTC.
func wallClock(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}
