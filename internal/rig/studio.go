package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

// JobFleet is a fleet whose API is a studio.
type JobFleet struct {
	*Fleet
	Studio *mockapi.Studio
	// Folder has the saved outputs, each under its prompt.
	Folder string
}

// NewJobFleet starts a studio of so many jobs at once, and no workers yet. settings has further keys of the API's, and top further lines of the config.
func NewJobFleet(t testredis.T, redisURL string, most int, settings, top string) *JobFleet {
	t.Helper()
	f := &JobFleet{Fleet: NewFleet(t, redisURL, mockapi.Quota{}, ""), Studio: mockapi.StartStudio(most), Folder: t.TempDir()}
	t.Cleanup(f.Studio.Close)
	f.Config = WriteFile(t, "sluice.yaml", fmt.Sprintf(
		"apis:\n  api: {base_url: %q, headers: {Authorization: Bearer key-12345678}, save: {from: output, to: %q},\n    %s,\n    %s}\n%s\n",
		f.Studio.URL, f.Folder+"/{{custom_id}}.mp4", mockapi.StudioJob, settings, top))
	return f
}

// OrderPayload is the HTTP task for an order. Its custom_id is its prompt.
func OrderPayload(o mockapi.Order, tenant string) []byte {
	body, _ := json.Marshal(o)
	return httptask.Payload{CustomID: o.Prompt, URL: "/v1/jobs", Tenant: tenant, Body: body}.Encode()
}

// Order enqueues a task whose ID is its prompt.
func (f *JobFleet) Order(o mockapi.Order, tenant string) {
	f.t.Helper()
	task := worker.Task{Type: "http:api", Payload: OrderPayload(o, tenant), Policy: "api", Request: throttle.Request{Tenant: tenant}}
	_, err := worker.NewClient(f.Redis, worker.ClientOptions{}).Enqueue(context.Background(), task, asynq.TaskID(o.Prompt), asynq.MaxRetry(3))
	Must(f.t, err)
}

// Outcome waits for the task of a prompt, and returns its error.
func (f *JobFleet) Outcome(prompt string, within time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), within)
	defer cancel()
	_, err := worker.NewClient(f.Redis, worker.ClientOptions{}).Wait(ctx, "", prompt)
	return err
}

// AwaitJobs waits until the studio has started so many jobs.
func (f *JobFleet) AwaitJobs(n int, within time.Duration) {
	f.t.Helper()
	testredis.Eventually(f.t, within, fmt.Sprint("the studio has started ", n, " jobs"), func() bool { return len(f.Studio.Record().Jobs) >= n })
}

// HasFile reports whether an order's output has been saved, whole.
func (f *JobFleet) HasFile(o mockapi.Order) bool {
	file, err := os.Open(filepath.Join(f.Folder, o.Prompt+".mp4"))
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return o.IsOutput(file)
}
