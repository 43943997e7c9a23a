package upstream

import (
	"net/http"

	"github.com/sluice/sluice/internal/feedback"
)

// fate says whether the API may have carried the call out, by the start of its reply.
func (c *call) fate() feedback.Fate {
	c.mu.Lock()
	defer c.mu.Unlock()
	isGood := c.status/100 == 2
	saidNo := c.reply.Class > Accepted && !c.reply.Down && (isGood || c.reply.Class >= SlowDown)
	switch {
	case !c.sent, saidNo, neverCarriesOut(c.status):
		return feedback.TurnedAway
	case isGood && c.reply.Class == Accepted:
		return feedback.Answered
	}
	return feedback.Doubtful
}

func neverCarriesOut(status int) bool {
	switch status {
	case http.StatusTemporaryRedirect, http.StatusPermanentRedirect, http.StatusServiceUnavailable, statusOverloaded:
		return true
	}
	return status/100 == 4
}
