package limit

import (
	"context"
	"crypto/sha256"
	"encoding/hex"

	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/script"
)

// recordOfQueued names the record of a call that the API has queued under an ID.
func recordOfQueued(id string) string {
	sum := sha256.Sum256([]byte(id))
	return "@" + hex.EncodeToString(sum[:16])
}

// SettlePolled replaces the estimate of a queued call with the usage that a poll has shown, and reports whether there
// was such a call. It does nothing for any other ID, or a second time. If Redis is away, the estimate stands until the next poll.
func (l *Limiter) SettlePolled(id string, usage price.Usage) bool {
	if len(l.spec.Prices) == 0 {
		return false
	}
	if permit, found := l.queued.Load(id); found && permit.(*Permit).settlePolled(usage) {
		return true
	}
	record := recordOfQueued(id)
	recalled, err := script.Recall.Run(context.Background(), l.runner, script.RecallRequest{ID: record})
	if err != nil || !recalled.Found {
		return false
	}
	r := Request{Keys: map[string]string{KeyModel: Unescape(recalled.Model), keyQuote: recalled.Quote}}
	if charge := l.spec.Charge(r, usage, 0); !charge.Estimated {
		ending := script.EndRequest{Demand: script.Demand{Cost: noCost}, ID: record, How: script.Polled, Bills: []script.Bill{l.billOf(r, usage, charge)}}
		_, _ = l.deliver(ending) // an ending that cannot be delivered is kept
	}
	return true
}

// settlePolled is SettlePolled for a call whose handler polls before the permit has ended. It reports whether the permit was still open.
func (p *Permit) settlePolled(usage price.Usage) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.ended && !p.limiter.spec.Charge(p.request, usage, 0).Estimated {
		p.settlement.usage = usage
	}
	return !p.ended
}
