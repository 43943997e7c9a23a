package upstream_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

// customers calls an API for tenants, each with the token that it has at the time.
type customers struct {
	*testing.T
	transport *upstream.Transport
	token     func(tenant string) string
	// replies has those that are not a plain success, by their token.
	replies map[string]func() *http.Response
	calls   int
}

// withCustomers runs a test with the token in the request, and with Direct adding it.
func withCustomers(t *testing.T, policy throttle.Policy, token func(tenant string) string, test func(*customers)) {
	for _, direct := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			policy.Name = "api"
			limiter, err := throttle.NewLocal(policy)
			rig.Must(t, err)
			c := &customers{T: t, token: token, replies: map[string]func() *http.Response{}}
			c.transport = &upstream.Transport{
				Limiter: limiter, Dialect: upstream.Generic(), Base: c, Tenant: func(r *http.Request) string { return r.URL.Query().Get("for") },
			}
			if direct {
				c.transport.Direct = func(r *http.Request, _ string) { c.sign(r) }
			}
			test(c)
		})
	}
}

func (c *customers) sign(r *http.Request) {
	r.Header.Set("Authorization", "Bearer "+c.token(c.transport.Tenant(r)))
}

func (c *customers) RoundTrip(r *http.Request) (*http.Response, error) {
	c.calls++
	if special := c.replies[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]; special != nil {
		return special(), nil
	}
	return reply(200, "{}")(), nil
}

// call returns the status of a call, or 0 if it could not go, or go again, within half a second.
func (c *customers) call(tenant string) int {
	ctx, cancel := context.WithTimeout(c.Context(), time.Second/2)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://api.invalid/items?for="+tenant, nil)
	rig.Must(c, err)
	if c.transport.Direct == nil {
		c.sign(req)
	}
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return 0
	}
	_, _ = io.Copy(io.Discard, resp.Body)
	rig.Must(c, resp.Body.Close())
	return resp.StatusCode
}

func (c *customers) expect(tenant string, want int) {
	c.Helper()
	if got := c.call(tenant); got != want {
		c.Fatalf("a call of %s got %d, want %d", tenant, got, want)
	}
}

func ownToken(tenant string) string { return "token-of-" + tenant }

var spentForLong = reply(429, "", "Retry-After", "600")

func TestTenantWithItsOwnTokenStopsOnlyItself(t *testing.T) {
	for name, bad := range map[string]func() *http.Response{
		"429":   spentForLong,
		"401":   reply(401, ""),
		"count": reply(200, "{}", "X-Ratelimit-Remaining", "0", "X-Ratelimit-Reset", "600"),
	} {
		t.Run(name, func(t *testing.T) {
			withCustomers(t, throttle.Policy{}, ownToken, func(c *customers) {
				for i := range 10 {
					tenant := fmt.Sprint("bad", i)
					c.replies[ownToken(tenant)] = bad
					c.call(tenant)
					c.call(tenant) // a hold lets its first trial go at once
					c.expect(tenant, 0)
				}
				for i := range 30 {
					c.expect(fmt.Sprint("good", i), 200)
				}
			})
		})
	}
}

func TestTenantsThatShareATokenShareItsCooldown(t *testing.T) {
	token := func(tenant string) string {
		return map[bool]string{true: "token-of-all", false: ownToken(tenant)}[tenant != "own"]
	}
	withCustomers(t, throttle.Policy{}, token, func(c *customers) {
		c.expect("own", 200)
		c.replies["token-of-all"] = spentForLong
		c.expect("first", 0)
		for _, tenant := range []string{"second", "first", "third", ""} {
			c.expect(tenant, 0)
		}
		c.expect("own", 200)
		if c.calls != 3 {
			c.Errorf("the API had %d calls, want 3", c.calls)
		}
	})
}

func TestSignedCallsNameNoAccount(t *testing.T) {
	serial := 0
	signature := func(string) string {
		serial++
		return "signature-" + strconv.Itoa(serial)
	}
	withCustomers(t, throttle.Policy{}, signature, func(c *customers) {
		for range 5 {
			c.expect("a", 200)
			c.expect("b", 200)
		}
		c.replies["signature-"+strconv.Itoa(serial+1)] = spentForLong
		c.expect("a", 0)
		c.expect("b", 0)
	})
}

func TestCooldownsCanStillBeEveryones(t *testing.T) {
	withCustomers(t, throttle.Policy{CooldownPer: throttle.PerPolicy}, ownToken, func(c *customers) {
		c.replies[ownToken("a")] = spentForLong
		c.expect("a", 0)
		c.expect("b", 0)
	})
	withCustomers(t, throttle.Policy{}, ownToken, func(c *customers) {
		c.expect("a", 200)
		rig.Must(c, c.transport.Limiter.Cooldown(c.Context(), throttle.Request{}, time.Minute, "maintenance"))
		c.expect("a", 0)
	})
}
