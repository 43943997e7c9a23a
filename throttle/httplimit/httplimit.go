// Package httplimit is net/http middleware that holds one's own endpoints to a
// policy. In front of an httputil.ReverseProxy, it makes a gateway.
//
// A request that is turned away gets 429 with Retry-After, and every answer
// gets the RateLimit headers. A cost that can never fit gets 413. While Redis
// is down, the policy's Outage decides; under throttle.OutageHold the answer is 503.
package httplimit

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/secret"
	"github.com/sluice/sluice/throttle"
)

// Key says whose request this is. It becomes the request's tenant, so limits
// with Per: throttle.PerTenant count each key apart.
type Key func(*http.Request) string

// New returns middleware that charges each request as one call of its key.
func New(limiter *throttle.Limiter, key Key) func(http.Handler) http.Handler {
	return NewFunc(limiter, func(r *http.Request) throttle.Request { return throttle.Request{Tenant: key(r)} })
}

// NewFunc is New for requests with a cost, or with several keys. The handler
// may correct the cost with [throttle.Settle]. A slot is held until it returns.
func NewFunc(limiter *throttle.Limiter, describe func(*http.Request) throttle.Request) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			permit, err := limiter.Reserve(r.Context(), describe(r), 0)
			if err != nil {
				refuse(w, err)
				return
			}
			// A slot that cannot be freed expires by itself.
			defer func() { _ = permit.Done(r.Context()) }()
			writeQuota(w.Header(), permit.Probe())
			next.ServeHTTP(w, r.WithContext(permit.Context(r.Context())))
		})
	}
}

func refuse(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	if denied, ok := errors.AsType[*throttle.DeniedError](err); ok {
		status = http.StatusTooManyRequests
		// A client that reads either header comes back when its request fits.
		denied.Probe.ResetAfter = denied.Probe.RetryAfter
		writeQuota(w.Header(), denied.Probe)
		w.Header().Set("Retry-After", seconds(denied.Probe.RetryAfter))
	} else if spent, ok := errors.AsType[*throttle.SpentError](err); ok {
		status = http.StatusTooManyRequests
		w.Header().Set("Retry-After", seconds(spent.RetryAfter))
	} else if _, ok := errors.AsType[*throttle.CostError](err); ok {
		status = http.StatusRequestEntityTooLarge
	} else if errors.Is(err, throttle.ErrUnavailable) {
		status = http.StatusServiceUnavailable
		w.Header().Set("Retry-After", "1")
	}
	http.Error(w, http.StatusText(status), status)
}

// writeQuota sets the IETF draft's present form, and its first, which more clients read.
func writeQuota(h http.Header, p throttle.Probe) {
	if p.Capacity == 0 {
		return
	}
	h.Set("RateLimit", fmt.Sprintf("%q;r=%d;t=%s", p.Limit, p.Remaining, seconds(p.ResetAfter)))
	h.Set("RateLimit-Policy", fmt.Sprintf("%q;q=%d", p.Limit, p.Capacity))
	h.Set("RateLimit-Limit", strconv.FormatInt(p.Capacity, 10))
	h.Set("RateLimit-Remaining", strconv.FormatInt(p.Remaining, 10))
	h.Set("RateLimit-Reset", seconds(p.ResetAfter))
}

func seconds(d time.Duration) string {
	return strconv.FormatInt(int64((d+time.Second-1)/time.Second), 10)
}

// ByHeader keys requests by a header, such as one that names the user. One that
// holds a credential, such as Authorization, is hashed before it reaches Redis.
func ByHeader(name string) Key {
	hashed := secret.IsCredential(name)
	return func(r *http.Request) string {
		value := r.Header.Get(name)
		if !hashed || value == "" {
			return value
		}
		sum := sha256.Sum256([]byte(value))
		return hex.EncodeToString(sum[:16])
	}
}

// ByAddress keys requests by the client's address, or for IPv6 by its /64.
// proxies is how many proxies of one's own stand in front and add to
// X-Forwarded-For. With 0, that header is ignored, since anyone can send it.
func ByAddress(proxies int) Key {
	return func(r *http.Request) string {
		text := r.RemoteAddr
		if forwarded := r.Header.Values("X-Forwarded-For"); proxies > 0 && len(forwarded) > 0 {
			hops := strings.Split(strings.Join(forwarded, ","), ",")
			text = strings.TrimSpace(hops[max(len(hops)-proxies, 0)])
		}
		if withPort, err := netip.ParseAddrPort(text); err == nil {
			text = withPort.Addr().String()
		}
		address, err := netip.ParseAddr(text)
		switch {
		case err != nil:
			return text
		case address.Unmap().Is4():
			return address.Unmap().String()
		}
		return netip.PrefixFrom(address.WithZone(""), 64).Masked().String()
	}
}

// ByRoute keys requests by the http.ServeMux pattern that matched, or outside a
// mux by method and path.
func ByRoute() Key {
	return func(r *http.Request) string {
		if r.Pattern != "" {
			return r.Pattern
		}
		return r.Method + " " + r.URL.Path
	}
}
