//go:build unix && slow

package integration

import (
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

var screenshot = flag.String("screenshot", "", "write a picture of the status page to this `file`")

// With -screenshot, this takes docs/status.png.
func TestThePageShowsJobsAndABudget(t *testing.T) {
	t.Parallel()
	f := rig.NewJobFleet(t, testredis.Start(t).URL(), 8, `prices: {none: {each: {requests: 0.40}}},
    limits: [{name: jobs, concurrency: 8}, {name: monthly, spend: 500/month, per: tenant, values: {trial: {spend: 2/month}}}]`, "")
	port := testredis.FreePort(t)
	f.AddWorkers(1, "--listen", port)
	for tenant, n := range map[string]int{"acme": 600, "globex": 250, "initech": 120, "trial": 12} {
		for i := range n {
			f.Order(mockapi.Order{Prompt: fmt.Sprint(tenant, i), Millis: 2000 + i%7*400, Bytes: 100}, tenant)
		}
	}
	v := visitor{t, browser(t)}
	rig.Must(t, chromedp.Do(v.tab, chromedp.Navigate("http://127.0.0.1:"+port)))
	v.reads(".jobs", "^8$")
	v.reads(".held-up", `tenant trial\s+7\s+the budget monthly, `+nextMonth())
	v.reads(".spend", `trial\s+2.00`)
	v.reads(".limits", `8 in flight\s+([0-7](\.\d+)?|8)\s`)
	if *screenshot != "" {
		time.Sleep(time.Minute) // the charts fill
		picture, err := chromedp.Run(v.tab, chromedp.FullScreenshot(100))
		rig.Must(t, err)
		rig.Must(t, os.WriteFile(*screenshot, picture, 0o644))
	}
}
