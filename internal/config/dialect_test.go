package config_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/throttle/upstream"
)

const described = `apis:
  crm:
    base_url: https://api.example.com/api
    rules:
      - {status: [403, 5xx], field: 0.errorCode, equals: [SPENT, 17], means: quota_spent, wait: 1h}
      - {status: 200, field: busy, equals: true, means: slow_down}
    routes:
      search: /search
      records: ["/v0/{base}/", "PUT /bases/{base}"]
      paint: /paint/{model}:now
    free: [search]
    wait_field: meta.wait
    quota_headers:
      - {used: Limit-Info}
      - {unit: tokens, limit: Most, remaining: Left, refills: true, period: 10s}
    quota_name: Bucket
    usage: {object: meta.billed, input: in, output: [out, thought]}
    estimate: sum
    prices: {none: {input: 1, output: 1}, painter: {each: {requests: 0.04}}}
    limits:
      - {name: search, rate: 2/s, route: search, per: tenant}
      - {name: bases, rate: 5/s, per: [tenant, base]}
      - {name: tokens, rate: 1000/s, unit: tokens}
`

func parse(t *testing.T, text string) (*config.Config, *throttle.Limiter) {
	t.Helper()
	c, err := config.Parse("sluice.yaml", []byte(text), config.ToCall)
	rig.Must(t, err)
	limiter, err := throttle.NewLocal(c.APIs[0].Policy)
	rig.Must(t, err)
	return c, limiter
}

func TestConfigSaysHowRepliesAreRead(t *testing.T) {
	c, _ := parse(t, described)
	d := c.APIs[0].Dialect
	if got := d.Read(502, nil, []byte(`[{"errorCode":17}]`)); got.Class != upstream.QuotaSpent || got.Wait != time.Hour {
		t.Errorf("a spent quota: %+v", got)
	}
	header := http.Header{"Limit-Info": {"api-usage=18/5000"}, "Most": {"100"}, "Left": {"40"}, "Bucket": {"b7"}}
	got := d.Read(200, header, []byte(`{"busy":true,"meta":{"wait":2.5}}`))
	if text := fmt.Sprint(got.Class, got.Wait, got.Allowances, got.Quota); text != "slow down 2.5s [{requests 4982 5000 1s false} {tokens 40 100 6s true}]b7" {
		t.Errorf("a refusal in a 200: %s", text)
	}
	if used := d.Usage.Read([]byte(`{"meta":{"billed":{"in":5,"out":7,"thought":1}}}`)); used[upstream.Tokens] != 13 {
		t.Errorf("the usage is %v", used)
	}
}

func TestProducerWithNoConfigDescribesCallsAlike(t *testing.T) {
	c, limiter := parse(t, described)
	rdb, recalled := testredis.AnyClient(t), config.NewAPI("crm")
	rig.Must(t, c.Share(t.Context(), rdb))
	rig.Must(t, config.Recall(t.Context(), rdb, recalled))
	const prompt = `"prompt":"12345678","max_tokens":10`
	for payload, want := range map[string]string{
		`{"url":"/search?q=1","body":{` + prompt + `}}`:                      "search  0 0",
		`{"url":"/%73earch/","body":{` + prompt + `}}`:                       "search  0 0",
		`{"url":"/v0/app%201/Table","body":{"base":"other",` + prompt + `}}`: "records app 1 12 12000",
		`{"url":"/bases/b","method":"put"}`:                                  "records b 0 0",
		`{"url":"/bases/b"}`:                                                 "/api/bases  0 0",
		`{"url":"/x","body":{"route":"search",` + prompt + `}}`:              "/api/x  12 12000",
		`{"url":"/paint/painter:now","body":{"model":"cheap"}}`:              "paint  0 40000000",
	} {
		p, err := httptask.Parse([]byte(payload))
		rig.Must(t, err)
		for _, api := range []*httptask.API{c.APIs[0], recalled} {
			r := api.Describe(limiter, p)
			spend := r.Cost[throttle.Spend]
			if r.Cost[upstream.Tokens] > 0 {
				spend = min(spend, 12000) // the reservation for a prompt is more than its estimate
			}
			if got := fmt.Sprintf("%s %s %d %d", r.Keys["route"], r.Keys["base"], r.Cost[upstream.Tokens], spend); got != want {
				t.Errorf("%s: got %q, want %q", payload, got, want)
			}
		}
	}
}

func TestFaultsOfRulesAndRoutesAreNamed(t *testing.T) {
	for _, c := range [][3]string{
		{"means: slow_down", "means: slow", ":6: apis.crm.rules[1].means: must be slow_down,"},
		{", means: slow_down", "", ":6: apis.crm.rules[1]: means is missing"},
		{"status: 200, field: busy, equals: true, ", "", ":6: apis.crm.rules[1]: would match every reply"},
		{"field: busy, ", "", ":6: apis.crm.rules[1]: equals needs a field"},
		{"status: 200", "status: 20", ":6: apis.crm.rules[1].status: must be an HTTP status"},
		{"field: busy", `field: "errors[0].code"`, ":6: apis.crm.rules[1].field: must be a path such as"},
		{"means: quota_spent", "means: fail", ":5: apis.crm.rules[0]: wait and midnight apply only"},
		{"search: /search", "search: search", ":8: apis.crm.routes.search: must be a path under base_url"},
		{"search: /search", "search: /v0/{other}/", ":8: apis.crm.routes.search: \"/v0/{other}/\" matches some of the same calls"},
		{"free: [search]", "free: [serach]", ":11: apis.crm.free[0]: no route is called \"serach\"; under routes there are: paint, records, search"},
		{"route: search", "route: [search, list]", ":21: apis.crm.limits[0].route: no route is called \"list\""},
		{"[tenant, base]", "[tenant, worker]", ":22: apis.crm.limits[1].per: worker cannot go with another key"},
		{"{used: Limit-Info}", "{limit: Most}", ":14: apis.crm.quota_headers[0]: needs one of remaining and used"},
	} {
		text := strings.Replace(described, c[0], c[1], 1)
		if _, err := config.Parse("sluice.yaml", []byte(text), config.ToCall); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q: got %v, want %s", c[1], err, c[2])
		}
	}
}

func TestKeyThatNothingSuppliesIsWarnedOf(t *testing.T) {
	for _, c := range [][3]string{
		{"", "", ""},
		{"[tenant, base]", "[tenant, bsae]", "the limit bases, per tenant,bsae: no route supplies {bsae}"},
		{"route: search, per: tenant", "route: search, per: base", "the limit search, per base: no route supplies {base}"},
		{"estimate: sum", "estimate: sum\n    cooldown_per: channel", "cooldown_per: no route supplies {channel}"},
	} {
		parsed, limiter := parse(t, strings.Replace(described, c[0], c[1], 1))
		got := strings.Join(parsed.APIs[0].Warnings(line.Of(limiter).Spec()), "\n")
		if !strings.HasPrefix(got, c[2]) || c[2] == "" && got != "" {
			t.Errorf("%q: got %q, want %q", c[1], got, c[2])
		}
	}
}
