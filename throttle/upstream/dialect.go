package upstream

import (
	"fmt"
	"net/url"

	"github.com/sluice/sluice/internal/route"
	"github.com/sluice/sluice/throttle"
)

// Class is what a reply means for the call and for the fleet.
type Class int

// The classes of reply.
const (
	// Accepted is a success.
	Accepted Class = iota + 1
	// Failed is a fault of the request, which no retry will mend.
	Failed
	// Transient is a fault that a retry may mend. It counts as an attempt, unless the API is down.
	Transient
	// SlowDown starts a cooldown, and lowers the fleet's rate.
	SlowDown
	// QuotaSpent starts a cooldown until a long quota resets, for up to 25 hours.
	QuotaSpent
	// Blocked holds the calls that are like it, but for trials: the key or the credit is gone.
	Blocked
)

func (c Class) String() string {
	names := []string{"accepted", "failed", "transient", "slow down", "quota spent", "blocked"}
	if c < Accepted || c > Blocked {
		return fmt.Sprintf("Class(%d)", int(c))
	}
	return names[c-Accepted]
}

// Dialect says how one provider's replies are read. The zero value knows RFC
// 9110's statuses and Retry-After. To add a provider, change a copy of the
// nearest one.
type Dialect struct {
	// Rules classify replies that are not 2xx. The first that matches counts.
	// With none, 429 is SlowDown, as is 503 with a wait; 401 and 402 are Blocked;
	// 408 and 5xx are Transient; and the rest are Failed.
	Rules []Rule
	// Hidden finds errors in a 2xx: in a body of up to 64 KiB, or in a stream's last
	// event. With no Class, one is read as Rules would read the error's own code or
	// type. A stream that ends in an error event needs no rule.
	Hidden []Rule
	// WaitField is a gjson path to a wait in the body, in seconds or like "34s".
	WaitField string
	// Quotas are the headers that say what is left. With none, the IETF and
	// other common forms are read.
	Quotas []QuotaHeaders
	// QuotaName lists headers that name the quota which a call drew on. Each is then its own.
	QuotaName []string
	// PerModel is set if each model has its own quota, and ModelInPath if the path
	// names the model, whatever the body says.
	PerModel, ModelInPath bool
	// Estimate returns the cost that the provider charges for a JSON body on
	// arrival. It may be nil.
	Estimate func(body []byte) throttle.Cost
	// Usage says where replies give the actual cost.
	Usage Usage
	// BasePath is the path under which the routes are; see [Dialect.WithRoutes].
	BasePath string

	// first has the rules that come before all others.
	first  []Rule
	routes route.Table
	// free names those of the routes that cost no money and no tokens.
	free []string
	// freeRoutes are the ends of the paths that cost no money. countingRoutes cost no tokens either.
	freeRoutes, countingRoutes []string
	// generates is set for an AI provider; see generationRoutes.
	generates bool
	// hidesUsage reports whether a stream from a URL has its usage only on request. It is nil for never.
	hidesUsage func(*url.URL) bool
}
