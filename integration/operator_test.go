//go:build unix

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/testredis"
)

func TestSpendAddsUpByAnyColumnsAndKeepsTextAsText(t *testing.T) {
	s := openShop(t, "api: {base_url: $URL, "+shopPrices+"}\n  free: {base_url: $URL}")
	s.feed("api", 3, order{ID: "a", tenant: "=cmd|x"})
	s.feed("api", 2, order{ID: "b", tenant: "b, inc", Model: "large"})
	for i := range 12 {
		s.feed("api", 1, order{ID: fmt.Sprint("c", i), tenant: fmt.Sprint("c", i)})
	}
	s.says("spend --csv", `\Aapi,amount,estimated\napi,0.017,0.00\n\z`)
	byTenant := s.says("spend --by model,tenant --csv", `\Aapi,model,tenant,amount,estimated\napi,m,'=cmd\|x,0.003,0.00\napi,large,"b, inc",0.002,0.00\n`)
	if n := strings.Count(byTenant, "\n"); n != 15 {
		t.Errorf("%d lines for 14 tenants:\n%s", n, byTenant)
	}
	s.says("spend --by model", `^api +m +0.015 +0.00$`, `^\(all of [\d-]+\) +0.017`)
	s.says("spend --by member --json", `"member": "",\s+"amount": 0.017,\s+"estimated": 0.00\s`)
	s.says("spend --month 2020-01 --json", `^\[\]$`, "Nothing is recorded for 2020-01")
	for _, wrong := range []string{"--by=colour", "--by=tenant,tenant", "--month=December"} {
		exits(t, s.Start("worker", "spend", wrong), 2, strings.Split(wrong, "=")[0])
	}

	// A worker of format version 2 records only the tenant and the month.
	month, prefix := limit.MonthOf(time.Now()), script.LinePrefix("api")
	testredis.Do(t, s.Redis, "HINCRBY", prefix+"spend", month, "5000000000")
	testredis.Do(t, s.Redis, "ZINCRBY", prefix+"spenders:"+month, "4000000000", "c0")
	s.says("spend --by tenant,model --csv", `^api,c0,,4.00,0.00\napi,,,1.00,0.00$`, `^api,c0,m,0.001,`)
}

func TestFailedTasksShowWhoseTheyAreAndWhyForEachAPI(t *testing.T) {
	s := openShop(t, "api: {base_url: $URL, "+shopPrices+", limits: [{name: budget, spend: 100/month}]}\n  noisy: {base_url: $URL}")
	s.feed("api", 1, order{ID: "long", tenant: "ann", Status: 400, Code: "context_length_exceeded"})
	s.feed("api", 1, order{ID: "new", tenant: "bob", Model: "gpt-2031-01-01"})
	s.says("failed list", `TENANT +CUSTOM ID`, `http:api .* ann +long-1 +HTTP 400`, `bob +new-1 +sluice: no price`)
	s.feed("noisy", 150, order{ID: "n", Status: 404})
	s.says("status api", `2 failed$`, `1 of the latest: HTTP 400 \(context_length_exceeded\)$`, `1 of the latest: .*no price for the model "gpt-2031-01-01"`)
	s.says("status noisy", `150 failed$`, `100 of the latest: HTTP 404$`)
	lacks(t, s.serves("/page.json", `"name":"noisy".*"failed":150`), "a reply's words")

	var listed []map[string]string
	rig.Must(t, json.Unmarshal([]byte(s.Run("worker", "failed", "list", "--tenant", "ann", "--json")), &listed))
	if len(listed) != 1 || listed[0]["custom_id"] != "long-1" || listed[0]["tenant"] != "ann" {
		t.Errorf("ann's failed tasks: %v", listed)
	}
	contains(t, s.Run("worker", "failed", "retry", "--all", "--tenant", "ann"), "1 tasks will run again")
	exits(t, s.Start("worker", "failed", "retry", "--all", "--tenant", ""), 2, "--tenant is empty")
}

func TestCancellingATenantReachesItsTasksInEveryState(t *testing.T) {
	s := openShop(t, "api: {base_url: $URL, max_down: 0}\n  slow: {base_url: $URL, limits: [{name: daily, rate: 1/day, burst: 1}]}")
	s.feed("slow", 3, order{ID: "in-line", tenant: "gone"})
	s.feed("api", 2, order{ID: "retrying", tenant: "gone", Status: 500}, "--max-retry", "20")
	s.feed("api", 1, order{ID: "stays", tenant: "stays", Status: 500}, "--max-retry", "20")
	s.feed("api", 1, order{ID: "pending", tenant: "gone"}, "--queue", "unserved")
	s.feed("api", 1, order{ID: "running", tenant: "gone", Status: 500, Millis: 6000}, "--max-retry", "20")
	testredis.Eventually(t, patience, "the calls are made", func() bool { return s.callsOf("running-1") > 0 && s.callsOf("retrying-2") > 0 })
	contains(t, s.Run("worker", "cancel", "--tenant", "gone"), "in flight, and will finish with no further try", "tasks cancelled")
	made := s.callsOf("retrying-1") + s.callsOf("retrying-2") + s.callsOf("running-1")
	for _, id := range []string{"in-line-3", "retrying-1", "retrying-2", "pending-1", "running-1"} {
		s.says("status "+id, "there is no task")
	}
	s.says("status stays-1", "of the tenant stays")
	if now := s.callsOf("retrying-1") + s.callsOf("retrying-2") + s.callsOf("running-1"); now != made {
		t.Errorf("%d calls were made after the cancel", now-made)
	}
}

func TestCancellingATenantReachesTheRowsThatABatchHasYetToSend(t *testing.T) {
	for _, command := range [][]string{{"enqueue"}, {"worker", "batch"}} {
		t.Run(command[0], func(t *testing.T) {
			s := openShop(t, "api: {base_url: $URL, limits: [{name: each, rate: 1/h, burst: 3, per: tenant}]}")
			const theirs = 4200 // more than are out at once
			row := func(tenant string) string {
				return `{"url":"/call","tenant":"` + tenant + `","body":{"id":"` + tenant + `"}}` + "\n"
			}
			rows := rig.WriteFile(t, "rows.jsonl", strings.Repeat(row("stays"), 5)+strings.Repeat(row("gone"), theirs))
			run := s.Start(command[0], append(command[1:], rows, "--api", "api", "--out", rows+".out")...)
			testredis.Eventually(t, patience, "the bursts are used", func() bool { return s.callsOf("gone") == 3 && s.Waiting() > 500 })
			s.says("status stays", "^tenant stays: 2 waiting", "waiting on the limit each, until")
			s.Run("worker", "cancel", "--tenant", "gone")
			s.Run("worker", "limit", "set", "api/each", "100/s")
			exits(t, run, 1, fmt.Sprintf("8 of %d rows succeeded", theirs+5))
			results, err := os.ReadFile(rows + ".out")
			rig.Must(t, err)
			if n := strings.Count(string(results), `"code":"cancelled"`); n != theirs-3 || s.callsOf("gone") != 3 {
				t.Errorf("%d rows are cancelled, and %d were called", n, s.callsOf("gone"))
			}
		})
	}
}

func TestCancellingFreesARedisThatIsOutOfMemory(t *testing.T) {
	for _, by := range []string{"--tenant", "--batch"} {
		t.Run(by, func(t *testing.T) {
			t.Parallel()
			s := shopOn(t, testredis.Start(t).URL(), "api: {base_url: $URL}")
			s.Run("worker", "pause", "api")
			send := func() (name string) {
				batch := s.feed("api", 20, order{ID: "big", tenant: "gone", Code: strings.Repeat("x", 500_000)})
				testredis.Eventually(t, patience, "the rows are in line", func() bool { return s.Waiting() == 20 })
				return map[string]string{"--tenant": "gone", "--batch": batch}[by]
			}
			name := send()
			testredis.Do(t, s.Redis, "CONFIG", "SET", "maxmemory", "8mb")
			contains(t, s.Run("worker", "cancel", by, name), "20 tasks cancelled")
			if marks := s.Redis.Keys(t.Context(), "*:cancelled*").Val(); len(marks) != 1 {
				t.Errorf("the batch's marks: %q", marks)
			}

			testredis.Do(t, s.Redis, "CONFIG", "SET", "maxmemory", "0")
			name = send()
			testredis.Do(t, s.Redis, "CONFIG", "SET", "maxmemory", "1")
			exits(t, s.Start("worker", "cancel", by, name), 1, "20 tasks cancelled", "out of memory")
		})
	}
}

func TestNoTimeIsGivenBehindCallsThatOutlastTheUsual(t *testing.T) {
	s := openShop(t, "api: {base_url: $URL, limits: [{name: slots, concurrency: 1}]}")
	s.feed("api", 3, order{ID: "short"})
	s.says("status", " 0 waiting$", " 0 running", "3 admitted")
	s.feed("api", 2, order{ID: "long", Millis: 12_000})
	s.says("status", `slots +0 of 1 +1`, "no time can be given, since no call has ended lately")
	lacks(t, s.says("status long-2", "waiting on the limit slots"), "runs in")
}

func TestTenantsThatHaveRunOutAreMarkedWithUntilWhen(t *testing.T) {
	budget := shopPrices + ", limits: [{name: r, rate: 100/s}, {name: each, spend: 0.0025/month, per: tenant"
	s := openShop(t, "api: {base_url: $URL, "+budget+"}]}\n  strict: {base_url: $URL, "+budget+", when_spent: fail}]}")
	for _, api := range []string{"api", "strict"} {
		s.feed(api, 4, order{ID: api + "-ann", tenant: "ann"})
		s.feed(api, 3, order{ID: api + "-bob", tenant: "bob"})
		s.feed(api, 1, order{ID: api + "-cy", tenant: "cy"})
	}
	until := "the budget each, " + nextMonth()
	text := s.says("status api", `^api: open, waiting on `+until+`, for tenant ann; and 1 more; others may go$`,
		`^  5 waiting, the oldest for [^,;]*$`, `tenant ann +3 waiting +`+until, `tenant bob +2 waiting +`+until)
	lacks(t, text, "tenant cy")
	s.says("status strict", `! calls fail`, `tenant ann +fail +`+until, `tenant bob +fail +`+until, `3 of the latest: the limit "each" is spent for "ann"`)
	s.says("status api-ann-4", "waiting on "+until+", for tenant ann")
	lacks(t, s.says("status api-ann-4"), "runs in") // the rows before it may or may not use up next month's budget
	s.serves("/metrics", `^sluice_held_up\{policy="api"\} 5$`)

	s.Run("worker", "limit", "set", "strict/each", "1/month", "--value", "ann")
	lacks(t, s.says("status strict", "tenant bob +fail"), "tenant ann ")
}

func TestABudgetThatMayRunOutPromisesNoTime(t *testing.T) {
	s := openShop(t, "api: {base_url: $URL, "+shopPrices+", limits: [{name: r, rate: 2/s}, {name: all, spend: 0.20/month}]}")
	s.WhilePaused(func() { s.feed("api", 500, order{ID: "a"}) })
	s.says("status", `waiting on the limit r$`, "no time can be given, since the budget all may run out first")
	s.Run("worker", "limit", "set", "api/all", "5/month")
	s.says("status", `drained in about [34]m`)
}

func TestARowIsFoundByItsCustomIDAndItsBatch(t *testing.T) {
	s := openShop(t, "api: {base_url: $URL, limits: [{name: r, rate: 1/h, burst: 1}]}")
	batch := s.feed("api", 5, order{ID: "row", tenant: "ann"})
	s.says("status row-5", `custom_id row-5`, "in the batch "+batch, "waiting on the limit r", "behind about 3", `runs in about (4h0m|3h5\dm)`)
	s.says("status "+batch, "^batch "+batch+": 4 waiting, 0 running, 0 failed", "waiting on the limit r")
	s.Run("enqueue", "--type", "http:api", "--payload", `{"url":"/call","custom_id":"alone"}`)
	s.serves("/task.json?id=alone", `"custom_id":"alone".*"ahead":1`)
	s.Workers[0].Stop()
	lacks(t, s.says("status row-5", "waiting on a worker"), "runs in")
}

func TestAMemberThatIsOutIsShownAndSoAreTheTasksThatNeedIt(t *testing.T) {
	s := openShop(t, "api: {base_url: $URL, pool: [{name: east, headers: {Authorization: Bearer revoked-key}}, {name: west}]}")
	s.feed("api", 8, order{ID: "pinned", member: "east"})
	s.feed("api", 5, order{ID: "free"})
	s.says("status", "! the member east is held", `calls that need the member east +\d waiting +a hold: HTTP 401.*invalid_api_key`)
	lacks(t, s.says("status pinned-4", "waiting on a hold: .*for calls that need the member east"), "runs in")
	s.serves("/metrics", `^sluice_member_state\{member="east",policy="api",state="held"\} 1$`)
}

func TestAModelThatTheKeyMayNotUseHoldsUpItsTasksAlone(t *testing.T) {
	s := openShop(t, "api: {base_url: $URL, dialect: openai, headers: {Authorization: Bearer a-good-key}, limits: [{name: r, rate: 1/s}]}")
	s.feed("api", 8, order{ID: "barred", Model: "large", Status: 401})
	s.says("status", "^api: held")
	s.feed("api", 120, order{ID: "fine"})
	s.says("status", "^api: at quota", `model large.* \d waiting +a hold: HTTP 401`)
}

func TestOneModelsCooldownIsNotTheAPIs(t *testing.T) {
	s := openShop(t, "api: {base_url: $URL, dialect: openai, limits: [{name: r, rate: 5/s}]}")
	s.feed("api", 600, order{ID: "fine"})
	s.feed("api", 3, order{ID: "refused", tenant: "other", Model: "large", Status: 429, Wait: 100})
	lacks(t, s.says("status", `^api: at quota`, "! a cooldown for large"), "learned rate:")
}

func TestFailingCallsShowOnTheirOwnAPI(t *testing.T) {
	s := openShop(t, "api: {base_url: $URL}\n  busy: {base_url: $URL, limits: [{name: r, rate: 5/s}]}")
	s.feed("busy", 600, order{ID: "b"})
	s.feed("api", 3, order{ID: "broken", Status: 500, Code: "engine_error"}, "--max-retry", "20")
	s.says("status", `(?s)^api: .*! tasks wait to be tried again, after HTTP 500 \(engine_error\).* [123] waiting to retry.*^busy: .* 0 waiting to retry`)
	s.says("status broken-1", "HTTP 500")
}

func TestTheTimeToDrainForgetsAnOutage(t *testing.T) {
	s := openShop(t, "api: {base_url: $URL, limits: [{name: r, rate: 4/s, burst: 1}]}")
	s.breakDown(500)
	s.WhilePaused(func() { s.feed("api", 160, order{ID: "a"}) })
	lacks(t, s.says("status", `^api: down, waiting on the API, down for (([89]|\d\d)(\.\d)?s|\d+m\d)`), "drained")
	s.breakDown(0)
	contains(t, s.says("status", `^api: at quota`), "drained in about")
	lacks(t, strings.Split(s.says("status", `^api: at quota`, "drained in about"), "drained in about")[1][:5], "m")
}

func TestUseIsShownInTheLimitsOwnPeriod(t *testing.T) {
	s := openShop(t, "api: {base_url: $URL, limits: [{name: window, rate: 5/h, algorithm: sliding-window}]}\n"+
		"  rare: {base_url: $URL, limits: [{name: bucket, rate: 2/min, burst: 2}, {name: each, rate: 100/day, burst: 100, per: tenant}]}")
	s.feed("api", 8, order{ID: "a"})
	s.feed("rare", 2, order{ID: "r", tenant: "ann"})
	s.says("status", `window +0 of 5 +5/h`, `bucket +\d of 2 +2/min`, `each +per tenant +2/day`, `ann +98 of 100 +2/day`)
}

func TestManyAPIsShowOnlyTheTroubledOnes(t *testing.T) {
	apis := "api: {base_url: $URL}"
	for i := range 200 {
		apis += fmt.Sprintf("\n  api%d: {base_url: $URL}", i)
	}
	s := openShop(t, apis)
	s.Run("worker", "pause", "api150")
	s.feed("api7", 1, order{ID: "bad", Status: 400})
	text := s.says("status", `\Aapi150: paused`, `^api7: open\n.*\n  ! 1 task failed`, "^201 APIs, with 2 to look at: 1 paused, 200 open$")
	if n := strings.Count(text, "\n"); n > 20 {
		t.Errorf("%d lines:\n%s", n, text)
	}
	lacks(t, s.says("status api3", `\Aapi3: open`), "api30")
	s.says("status --all", "^api199: open")
}

func TestTheGatewaysCallsAndFailedReloadsAreCounted(t *testing.T) {
	port := testredis.FreePort(t)
	s := openShop(t, "api: {base_url: $URL, learn: false}\ngateway: {clients: {web: {token: the-webs-token}}}", "--gateway", port)
	for _, c := range []struct{ token, body, wait string }{
		{"the-webs-token", `{}`, ""}, {"the-webs-token", `{"status":400}`, ""}, {"wrong", `{}`, ""},
		{"the-webs-token", `{}`, "soon"}, {"the-webs-token", `{"status":429,"wait":100}`, "1"}, {"the-webs-token", `{}`, "1"},
	} {
		rig.Post(t.Context(), "http://127.0.0.1:"+port+"/proxy/api/call", []byte(c.body), "Authorization", "Bearer "+c.token, "Sluice-Max-Wait", c.wait)
	}
	metrics := s.serves("/metrics", `^sluice_reload_ok 1$`, `outcome="turned_away"`)
	for _, outcome := range []string{"succeeded", "failed", "invalid", "refused", "turned_away"} {
		contains(t, metrics, `sluice_gateway_requests_total{client="web",outcome="`+outcome+`",policy="api",route="proxy"} 1`)
	}
	contains(t, metrics, `{client="",outcome="unauthorized",policy="api",route="proxy"} 1`, `sluice_admitted_total{policy="api"} 3`, `sluice_refused_total{policy="api"} 1`)

	rig.Must(t, os.WriteFile(s.Config, []byte("apis: {oops"), 0o600))
	s.Workers[0].Signal(syscall.SIGHUP)
	s.serves("/metrics", `^sluice_reload_ok 0$`, `^sluice_reload_failures_total 1$`)
}
