package gateway

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/throttle"
)

// tenant is the request's, given what its payload asks for.
func (r *request) tenant(asked string) string {
	return cmp.Or(r.client.Tenant, r.Header.Get("Sluice-Tenant"), asked, r.client.Name)
}

// placement is the tenant, priority, affinity and member that a request gets: what its
// headers or else its payload ask for, as far as its client is allowed.
func (r *request) placement(asked throttle.Request) (throttle.Request, error) {
	if text := r.Header.Get("Sluice-Priority"); text != "" {
		var err error
		asked.Priority, err = strconv.Atoi(text)
		if err != nil {
			return asked, refuse(http.StatusBadRequest, "Sluice-Priority must be a whole number")
		}
	}
	asked.Priority = min(max(asked.Priority, -limit.MaxPriority), r.client.MaxPriority)
	asked.Tenant = r.tenant(asked.Tenant)
	asked.Affinity, asked.Member = cmp.Or(r.Header.Get("Sluice-Affinity"), asked.Affinity), cmp.Or(r.Header.Get("Sluice-Member"), asked.Member)
	if r.hasToken(asked.Tenant + " " + asked.Affinity + " " + r.rest) {
		return asked, refuse(http.StatusBadRequest, "the path, tenant or affinity holds the client's token, which must go no further than the gateway")
	}
	return asked, nil
}

const maxWait = 24 * time.Hour

// parseWait reads seconds, or a length of time such as "30s".
func parseWait(name, text string, usual time.Duration) (time.Duration, error) {
	if text == "" {
		return usual, nil
	}
	wait, err := time.ParseDuration(strings.Replace(text, "min", "m", 1))
	if err != nil {
		wait, err = time.ParseDuration(text + "s")
	}
	if err != nil || wait < 0 || wait > maxWait {
		return 0, refuse(http.StatusBadRequest, "%s must be seconds, or a length of time such as 500ms or 2min, of at most 24h", name)
	}
	return wait, nil
}
