package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/rig"
)

const sample = `concurrency: 8
apis:
  openai:
    base_url: https://api.example.com
    headers:
      Authorization: Bearer ${TEST_KEY}
    dialect: openai
    limits:
      - {name: requests, rate: 500/min, burst: 10}
      - {name: tokens, rate: 200000/min, unit: tokens}
      - {name: rolling, rate: 100/10s, algorithm: sliding-window}
      - {name: daily, rate: 10000/day, algorithm: fixed-window, timezone: America/Los_Angeles}
      - {name: in-flight, concurrency: 32}
      - {name: per-user, rate: 2/s, per: tenant}
`

func TestSavedFormsGiveTheSameConfig(t *testing.T) {
	t.Setenv("TEST_KEY", "a: #b\n")
	for _, text := range []string{sample, "\uFEFF" + strings.ReplaceAll(sample, "\n", "\r\n"), "---\n" + strings.TrimSpace(sample), sample + "---\n"} {
		c, err := config.Parse("sluice.yaml", []byte(text), config.ToCall)
		rig.Must(t, err)
		api := c.APIs[0]
		got := fmt.Sprint(c.Concurrency, api.Endpoints.Of("").Headers, len(api.Policy.Limits), api.Policy.Limits[2].Rate, api.Policy.Limits[3].Location, c.Queues)
		if want := "8 map[Authorization:[Bearer a: #b]] 6 100/10s America/Los_Angeles map[default:1]"; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestFaultsNameFileLineAndField(t *testing.T) {
	t.Setenv("TEST_KEY", "key")
	for _, c := range [][3]string{
		{"concurrency: 8", "concurency: 8", ":1: concurency: unknown key"},
		{"concurrency: 8", "concurrency: 0", ":1: concurrency: must be a whole number"},
		{"500/min", "0/min", `:9: apis.openai.limits[0].rate: "0/min": the amount`},
		{"500/min", "-5/min", ":9: apis.openai.limits[0].rate:"},
		{"500/min", "500", ":9: apis.openai.limits[0].rate:"},
		{"TEST_KEY", "TEST_UNSET", ":6: apis.openai.headers.Authorization: the environment variable TEST_UNSET is not set"},
		{"dialect: openai", "dialect: openia", ":7: apis.openai.dialect:"},
		{"sliding-window", "sliding-window, burst: 5", ":11: apis.openai.limits[2].burst:"},
		{"America/Los_Angeles", "Pacific", ":12: apis.openai.limits[3].timezone:"},
		{"name: tokens", "name: requests", ":10: apis.openai.limits[1].name: two limits"},
		{"    base_url: https://api.example.com\n", "", ":3: apis.openai: base_url is missing"},
		{"https://api", "https://user:hunter2@api", ":4: apis.openai.base_url: must not hold a user"},
		{"    dialect: openai", "    dialect: openai\n    dialect: groq", ":8: apis.openai.dialect: is given twice"},
		{"    dialect", "\tdialect", ": not valid YAML"},
	} {
		_, err := config.Parse("sluice.yaml", []byte(strings.Replace(sample, c[0], c[1], 1)), config.ToCall)
		if err == nil || !strings.HasPrefix(err.Error(), "sluice.yaml:") || !strings.Contains(err.Error(), c[2]) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %s", c[1], err, c[2])
		}
	}
}

func TestManagingNeedsNoCredentials(t *testing.T) {
	if _, err := config.Parse("sluice.yaml", []byte(strings.Replace(sample, "TEST_KEY", "TEST_UNSET", 1)), config.ToManage); err != nil {
		t.Error(err)
	}
}

func TestEveryDialectHasAValidExample(t *testing.T) {
	for _, name := range []string{"API_TOKEN", "OPENAI_API_KEY", "AZURE_OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GROQ_API_KEY", "GITHUB_TOKEN"} {
		t.Setenv(name, "key")
	}
	t.Setenv("AZURE_OPENAI_ENDPOINT", "https://api.example.com")
	for _, dialect := range []string{"generic", "openai", "azure-openai", "anthropic", "gemini", "groq", "github"} {
		c, err := config.Load(filepath.Join("../../examples/configs", dialect+".yaml"), config.ToCall)
		rig.Must(t, err)
		if c.APIs[0].DialectName != dialect {
			t.Errorf("%s.yaml uses the dialect %q", dialect, c.APIs[0].DialectName)
		}
	}
}

func TestAliasesCannotBlowUpAFile(t *testing.T) {
	text := "apis:\n  a:\n    base_url: http://127.0.0.1\n    headers:\n      h: &s " + strings.Repeat("x", 1<<20) + "\n"
	for i := range 100 {
		text += fmt.Sprintf("      h%d: *s\n", i)
	}
	path := filepath.Join(t.TempDir(), "sluice.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := config.Load(path, config.ToCall); err == nil || !strings.Contains(err.Error(), "expands to more than") {
		t.Fatalf("got %.200v", err)
	}
}

const pooled = `apis:
  openai:
    base_url: https://api.example.com
    headers: {Accept: text/plain, api-key: common}
    turns: tokens
    prices:
      my-model: {input: 2.50, cached_input: 1.25, output: 10}
    limits:
      - {name: budget, spend: 50.00/month, per: tenant, when_spent: fail}
    pool:
      - name: east
        base_url: https://east.example.com
        headers: {api-key: "${file:east}"}
        limits:
          - {name: tokens, rate: 200000/min, unit: tokens, per: model}
      - {name: spare, standby: true}
`

func loadPooled(t *testing.T, key, text string) (*config.Config, error) {
	path := rig.WriteFile(t, "sluice.yaml", text)
	rig.Must(t, os.WriteFile(filepath.Join(filepath.Dir(path), "east"), []byte(key), 0o600))
	return config.Load(path, config.ToCall)
}

func TestMembersAddToWhatIsCommon(t *testing.T) {
	for _, key := range []string{"key", "key\n", "\uFEFFkey\r\n", "\xff\xfek\x00e\x00y\x00"} {
		c, err := loadPooled(t, key, pooled)
		rig.Must(t, err)
		api := c.APIs[0]
		got := fmt.Sprint(api.Endpoints.Of("east"), api.Endpoints.Of("spare"), api.Policy.Limits[0].Spend, api.Policy.Prices["my-model"].Input)
		want := "{https://east.example.com map[Accept:[text/plain] Api-Key:[key]] <nil>} {https://api.example.com map[Accept:[text/plain] Api-Key:[common]] <nil>} 50.00/month 2.50"
		if got != want {
			t.Errorf("%q: got %s", key, got)
		}
	}
}

func TestFaultsInPoolsAndPrices(t *testing.T) {
	for _, c := range [][3]string{
		{"file:east", "file:west", ":13: apis.openai.pool[0].headers.api-key: open "},
		{"per: model}", "per: model, queue: 5}", ":15: apis.openai.pool[0].limits[0].queue: does not apply"},
		{"name: spare", "name: east", ":16: apis.openai.pool[1].name: two members"},
		{"name: east", "name: east\n        standby: true", ":10: apis.openai.pool: needs a member that is no standby"},
		{"    base_url: https://api.example.com\n", "", ":15: apis.openai.pool[1]: base_url is missing"},
		{"50.00/month", "$50/month", `:9: apis.openai.limits[0].spend: "$50" is not an amount`},
		{"50.00/month", "50", ":9: apis.openai.limits[0].spend: \"50\" is not a budget"},
		{"50.00/month", "5/day, rate: 1/s", ":9: apis.openai.limits[0].rate: does not apply"},
		{"when_spent: fail", "when_spent: stop", ":9: apis.openai.limits[0].when_spent: must be wait or fail"},
		{"input: 2.50,", "input: '2,50',", ":7: apis.openai.prices.my-model.input: "},
		{"input: 2.50,", "", ":7: apis.openai.prices.my-model: input is missing"},
		{"input: 2.50,", "each: {images: free},", ":7: apis.openai.prices.my-model.each.images: "},
		{"input: 2.50,", "each: {tokens: 1},", "tokens are priced by the million"},
		{"input: 2.50,", "input: 1, tiers: {flex: -1},", ":7: apis.openai.prices.my-model.tiers.flex: must be a number"},
		{"turns: tokens", "units: {images: {request: n, length_of: n}}", ":5: apis.openai.units.images: has both"},
		{"turns: tokens", "units: {images: {}}", ":5: apis.openai.units.images: needs a request"},
		{"turns: tokens", "unknown_usage: guess", ":5: apis.openai.unknown_usage: must be estimate or reserved"},
		{"turns: tokens", "turns: token", ":5: apis.openai.turns: "},
	} {
		if _, err := loadPooled(t, "key", strings.Replace(pooled, c[0], c[1], 1)); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q: got %v, want %s", c[1], err, c[2])
		}
	}
}
