// Command temporal is a worker and a producer for the benchmark's Temporal server.
// Each task is a standalone activity, whose fairness key is its tenant.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/worker"
	"golang.org/x/sync/errgroup"
)

const queue, activityName = "api", "call"

var (
	server = flag.String("server", "", "Temporal's address")
	api    = flag.String("api", "", "work for the API at this URL")
	rate   = flag.Float64("rate", 0, "with -api: the queue's calls a second")
	tasks  = flag.Int("add", 0, "add so many tasks")
	tenant = flag.String("tenant", "", "with -add: their tenant")
)

func main() {
	flag.Parse()
	role := work
	if *tasks > 0 {
		role = add
	}
	c, err := client.Dial(client.Options{HostPort: *server, Logger: slog.New(slog.DiscardHandler)})
	if err == nil {
		err = role(c)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func work(c client.Client) error {
	w := worker.New(c, queue, worker.Options{TaskQueueActivitiesPerSecond: *rate, DisableWorkflowWorker: true})
	w.RegisterActivityWithOptions(call, activity.RegisterOptions{Name: activityName})
	fmt.Println("ready")
	return w.Run(worker.InterruptCh())
}

func call(body string) error {
	resp, err := http.Post(*api+"/call", "application/json", strings.NewReader(body))
	if err != nil {
		return err
	}
	_ = resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the API answered %s", resp.Status)
	}
	return nil
}

// add prints when it has begun, so that its own start is not counted against Temporal.
func add(c client.Client) error {
	fmt.Println(time.Now().UnixNano())
	var senders errgroup.Group
	senders.SetLimit(8)
	for i := range *tasks {
		senders.Go(func() error {
			id := fmt.Sprint(*tenant, "-", i)
			_, err := c.ExecuteActivity(context.Background(), client.StartActivityOptions{
				ID: id, TaskQueue: queue, StartToCloseTimeout: time.Minute, Priority: temporal.Priority{FairnessKey: *tenant},
			}, activityName, fmt.Sprintf(`{"id":%q,"tenant":%q}`, id, *tenant))
			return err
		})
	}
	return senders.Wait()
}
