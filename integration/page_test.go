//go:build unix && slow

package integration

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/sluice/sluice/internal/rig"
)

// visitor has a shop's page open on a phone.
type visitor struct {
	t   *testing.T
	tab context.Context
}

func (s *shop) visit(fragment string) visitor {
	v := visitor{s.t, browser(s.t)}
	rig.Must(s.t, chromedp.Do(v.tab, chromedp.EmulateViewport(390, 800), chromedp.Navigate(s.page+"/"+fragment)))
	return v
}

// reads waits until the visible text of an element matches every pattern.
func (v visitor) reads(selector string, patterns ...string) {
	v.t.Helper()
	for _, pattern := range patterns {
		pageHolds(v.t, v.tab, fmt.Sprintf(`new RegExp(%q, 'm').test(document.querySelector(%q)?.innerText ?? '')`, pattern, selector))
	}
}

func (v visitor) finds(condition string) {
	v.t.Helper()
	pageHolds(v.t, v.tab, condition)
}

func (v visitor) looksUp(name string) {
	v.finds(fmt.Sprintf(`(document.querySelector('input').value = %q, document.querySelector('button').click(), true)`, name))
}

const fitsAPhone = `document.documentElement.scrollWidth <= 390`

func TestThePageMarksTenantsThatHaveRunOut(t *testing.T) {
	const ann = "accounts.payable.department@a-rather-long-company-name.example.com"
	budget := shopPrices + ", limits: [{name: r, rate: 100/s}, {name: each, spend: 0.0025/month, per: tenant"
	s := openShop(t, "api: {base_url: $URL, "+budget+"}]}\n  strict: {base_url: $URL, "+budget+", when_spent: fail}]}")
	for _, api := range []string{"api", "strict"} {
		s.feed(api, 4, order{ID: api + "-ann", tenant: ann})
		s.feed(api, 3, order{ID: api + "-bob", tenant: "bob"})
	}
	s.feed("strict", 1, order{ID: "new", tenant: "cy", Model: "gpt-2031"})
	v := s.visit("")
	until := `\s+the budget each, ` + nextMonth()
	v.reads("#policy-api .held-up", `example.com\s+3`+until, `tenant bob\s+2`+until)
	v.reads("#policy-strict .held-up", `example.com\s+fail`+until, `tenant bob\s+fail`+until)
	v.reads("nav", "Needs a look: 2")
	v.reads("#policy-api .drain", "^(–|not known)$")
	v.reads("#policy-api .limits", `0\.001\d* spent`)
	v.reads("#policy-strict .failures", `the limit "each" is spent for "bob"`, `no price for the model "gpt-2031"`)
	v.reads("#policy-strict .failed", "^6$")
	v.finds(fitsAPhone + " && !" + shows("Within quota"))

	s.Run("worker", "pause", "api", "--reason", "see https://tickets.example.com/"+strings.Repeat("0123456789", 12))
	s.Run("worker", "pause", "strict", "--tenant", ann, "--reason", strings.Repeat("unpaid_invoice_", 12))
	v.reads("main", "tickets.example.com", "unpaid_invoice_")
	v.finds(fitsAPhone)
}

func TestThePageShowsAMemberThatIsOut(t *testing.T) {
	s := openShop(t, "api: {base_url: $URL, pool: [{name: east, headers: {Authorization: Bearer revoked-key}}, {name: west}]}")
	s.feed("api", 8, order{ID: "pinned", member: "east"})
	v := s.visit("")
	v.reads("nav", "Needs a look: 1")
	v.reads(".members", "held: HTTP 401.*invalid_api_key")
	v.looksUp("pinned-4")
	v.reads("#found", "waiting on a hold: .*the member east")
	v.finds("!" + shows("runs in") + " && " + fitsAPhone)
}

func TestALookUpFollowsItsRowToTheEnd(t *testing.T) {
	s := openShop(t, "api: {base_url: $URL, limits: [{name: r, rate: 1/h, burst: 1}]}")
	batch := s.feed("api", 3, order{ID: "row"})
	v := s.visit("")
	v.looksUp(batch)
	v.reads("#found", "2 waiting", "waiting on the limit r")
	v.looksUp("row-3")
	v.reads("#found", "^[^\n]*custom_id row-3", "runs in about [12]h")
	s.Run("worker", "pause", "api", "--reason", "stocktaking")
	v.reads("#found", "a pause: stocktaking")
	s.Run("worker", "limit", "set", "api/r", "10/s")
	s.Run("worker", "resume", "api")
	v.reads("#found", "row-3 has finished|: done")
}

func TestThePageKeepsEachTroubleToItsOwnModelAndAPI(t *testing.T) {
	s := openShop(t, "api: {base_url: $URL, dialect: openai, limits: [{name: r, rate: 5/s}]}\n  broken: {base_url: $URL}\n"+
		"  rare: {base_url: $URL, limits: [{name: window, rate: 5/h, algorithm: sliding-window}, {name: each, rate: 2/min, burst: 5}]}")
	v := s.visit("")
	s.feed("api", 1000, order{ID: "fine"})
	s.feed("api", 3, order{ID: "refused", tenant: "other", Model: "large", Status: 429, Wait: 100})
	s.feed("broken", 3, order{ID: "broken", Status: 500, Code: "engine_error"}, "--max-retry", "20")
	s.feed("rare", 8, order{ID: "rare"})
	v.reads("#policy-rare .limits", "5 an hour", "[1-9] a minute")
	v.reads("#policy-api", "a cooldown for large", "Waiting on the limit r", " of 5$")
	v.reads("#policy-api .retrying", "^0$")
	v.reads("#policy-broken", "Needs a look", `tried again, after HTTP 500 \(engine_error\)`)
}

func TestACardStaysItsPolicysAndTheAddressScrollsToIt(t *testing.T) {
	apis := "api: {base_url: $URL}"
	for i := range 8 {
		apis += fmt.Sprintf("\n  api%d: {base_url: $URL}", i)
	}
	s := openShop(t, apis)
	s.serves("/page.json", `"api7"`)
	v := s.visit("#policy-api5")
	const isOnTop = `document.elementFromPoint(195, 60)?.closest('section')?.querySelector('h2').textContent === 'api5'`
	v.finds(isOnTop + ` && (window.reading = document.querySelector('#policy-api5'), true)`)
	s.Run("worker", "pause", "api7")
	v.reads("#policy-api7 .state", "Paused")
	v.finds(isOnTop + ` && reading.isConnected && reading.id === 'policy-api5'`)
}
