//go:build unix && slow

package integration

import (
	"context"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

const markup = `<img src=x onerror="document.title='ran'">`

func browser(t *testing.T) context.Context {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testredis.Program(t, "chromium")),
		chromedp.WSURLReadTimeout(patience), chromedp.WindowSize(1100, 640), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return ctx
}

func pageHolds(t *testing.T, tab context.Context, condition string) {
	t.Helper()
	if _, err := chromedp.Run(tab, chromedp.Poll[bool](condition, chromedp.WithPollingInterval(100*time.Millisecond), chromedp.WithPollingTimeout(time.Minute))); err != nil {
		text, _ := chromedp.Run(tab, chromedp.Evaluate[string]("document.body.innerText"))
		t.Fatalf("%s: %v\n%s", condition, err, text)
	}
}

func shows(text string) string { return "document.body.innerText.includes(`" + text + "`)" }

func TestStatusPageInABrowser(t *testing.T) {
	t.Parallel()
	tab := browser(t)
	f, url := watchedFleet(t, testredis.Start(t), map[string]int{"acme": 4000, "globex": 1500, "initech": 900, markup: 2000})
	holds := func(condition string) { pageHolds(t, tab, condition) }
	rig.Must(t, chromedp.Do(tab, chromedp.Navigate(url)))
	for _, condition := range []string{
		shows("At quota"), shows(markup), shows("(binds)"), shows("of 20"),
		`document.title === 'Sluice' && !document.querySelector('img')`, `!!document.querySelector('svg.calls path.limit')`,
		`performance.getEntriesByType('resource').every(r => r.name.startsWith(location.origin))`,
	} {
		holds(condition)
	}
	f.Run("worker", "pause", "api", "--reason", "<b>why</b>")
	holds(shows("a pause: <b>why</b>"))
	f.Workers[0].Stop()
	holds(shows("The worker does not answer"))
}

func TestStatusPageNamesWhatBinds(t *testing.T) {
	t.Parallel()
	tab := browser(t)
	f := rig.NewFleet(t, testredis.Start(t).URL(), mockapi.Quota{}, "")
	api := "{base_url: " + f.API.URL + ", "
	f.Config = rig.WriteFile(t, "models.yaml", "apis:\n  api: "+api+"dialect: openai, limits: [{name: tokens, rate: 60000/min, burst: 1000,"+
		" unit: tokens, per: model, values: {large: {rate: 12000/min, burst: 1000}}}]}\n  rare: "+api+"limits: [{name: requests, rate: 2/min}]}\n")
	port := testredis.FreePort(t)
	f.AddWorkers(1, "--listen", port)
	f.Config = rig.WriteFile(t, "slow.yaml", "concurrency: 2\napis:\n  slow: "+api+"queue: slow, limits: [{name: requests, rate: 20/s}]}\n")
	f.AddWorkers(1)
	client := asynq.NewClientFromRedisClient(f.Redis)
	send := func(api, id, fields string, opts ...asynq.Option) {
		_, err := client.Enqueue(asynq.NewTask("http:"+api, []byte(`{"url":"/call",`+fields+`}`)), append(opts, asynq.TaskID(id))...)
		rig.Must(t, err)
	}
	send("api", "bad", `"body":{"status":400,"id":"a-reply-body"}`)
	for i := range 1200 {
		model := []string{"small", "large", "large"}[i%3]
		send("api", fmt.Sprint("a", i), fmt.Sprintf(`"tenant":"customer-%d","body":{"model":%q,"max_tokens":100,"uses":100}`, i%40, model))
		send("slow", fmt.Sprint("s", i), `"body":{"millis":1000}`, asynq.Queue("slow"))
	}

	rig.Must(t, chromedp.Do(tab, chromedp.EmulateViewport(390, 800), chromedp.Navigate("http://127.0.0.1:"+port)))
	const slowsName = `document.querySelector('#policy-slow h2')`
	for _, condition := range []string{
		shows("Needs workers: 1"), shows("would do"),
		shows("the limit tokens for model large"), shows("tokens a second, for large"), shows("12,000 tokens/min"),
		shows("and 30 more"), shows("HTTP 400"), shows("0 of 2"), `document.documentElement.scrollWidth <= 390`,
		`(getSelection().selectAllChildren(` + slowsName + `), window.before = document.querySelector('#policy-slow .waiting').textContent, true)`,
		`document.querySelector('#policy-slow .waiting').textContent !== before && String(getSelection()) === 'slow'`,
		`(document.querySelector('input').value = 'bad', document.querySelector('button').click(), true)`,
		shows("bad (http:api, queue default): failed") + " && !" + shows("a-reply-body"),
	} {
		pageHolds(t, tab, condition)
	}
	f.Workers[0].Signal(syscall.SIGSTOP)
	pageHolds(t, tab, shows("The worker does not answer")+` && (scrollTo(0, 900), document.querySelector('#trouble').getBoundingClientRect().top >= 0)`)
}
