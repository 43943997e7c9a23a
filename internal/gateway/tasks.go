package gateway

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const (
	// keptFor is how long a task's result can be fetched, and its Idempotency-Key is known.
	keptFor  = 24 * time.Hour
	maxRetry = 5
)

// taskView is a task as its client sees it.
type taskView struct {
	ID    string `json:"id"`
	State string `json:"state"`
	httptask.Result
}

func hashOf(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:12])
}

// idPrefix opens the IDs of one client's tasks for one API, which is how it sees only its own.
func (r *request) idPrefix() string {
	return "gw-" + hashOf(r.client.Name, r.api.Policy.Name)[:16] + "-"
}

func (g *Gateway) task(r *request) error {
	switch {
	case r.rest == "" && r.Method == http.MethodPost:
		return g.submit(r)
	case r.rest == "" || r.Method != http.MethodGet && r.Method != http.MethodDelete:
		return refuse(http.StatusMethodNotAllowed, "POST to /tasks/API, and GET or DELETE /tasks/API/ID")
	case !strings.HasPrefix(r.rest, r.idPrefix()):
		return taskError(asynq.ErrTaskNotFound)
	}
	ref, err := g.locate(r, r.rest)
	switch {
	case err != nil:
		return taskError(err)
	case r.Method == http.MethodDelete:
		return taskError(g.cancel(r, ref))
	}
	return taskError(g.fetch(r, ref))
}

// locate finds a task's queue, which is its API's unless a reload has changed that since.
func (g *Gateway) locate(r *request, id string) (ref broker.Ref, err error) {
	others, err := g.service.OtherQueues(r.Context(), r.api.Policy.Name, r.api.Queue)
	refs := make([]broker.Ref, len(others))
	for i, queue := range others {
		refs[i] = broker.Ref{Queue: queue, ID: id}
	}
	var phases []broker.Phase
	if err == nil {
		phases, err = broker.Phases(r.Context(), g.rdb, refs)
	}
	for i, phase := range phases {
		if phase != broker.Missing {
			return refs[i], nil
		}
	}
	return broker.Ref{Queue: r.api.Queue, ID: id}, err
}

func taskError(err error) error {
	switch {
	case err == nil, errors.As(err, new(*refusal)), errors.Is(err, throttle.ErrQueueFull), errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, asynq.ErrTaskNotFound), errors.Is(err, asynq.ErrQueueNotFound):
		return refuse(http.StatusNotFound, "this client has no such task: it was cancelled, ended over a day ago, or never existed")
	}
	return fmt.Errorf("%w: %w", throttle.ErrUnavailable, err)
}

// readPayload returns a task's payload, with the placement that its client may have.
func (r *request) readPayload() (p httptask.Payload, err error) {
	body, err := r.readBody()
	if err != nil {
		return p, err
	}
	p, err = httptask.ParseStrictly(bytes.TrimPrefix(body, []byte("\uFEFF")))
	if err != nil {
		return p, refuse(http.StatusBadRequest, "%v", err)
	}
	if r.hasToken(string(body)) {
		return p, refuse(http.StatusBadRequest, "the task holds the client's token, which must go no further than the gateway")
	}
	if limit.CostOf(p.Cost.RoundedUp(), limit.UnitRequests) == 0 {
		return p, refuse(http.StatusBadRequest, "cost: a task is at least one request")
	}
	if !r.client.Trusted {
		p.Cost = nil // it would set what the task is charged
	}
	s, err := r.placement(throttle.Request{Tenant: p.Tenant, Priority: p.Priority, Affinity: p.Affinity, Member: p.Member})
	p.Tenant, p.Priority, p.Affinity, p.Member = s.Tenant, s.Priority, s.Affinity, s.Member
	return p, err
}

func (g *Gateway) submit(r *request) error {
	p, err := r.readPayload()
	if err != nil {
		return err
	}
	name, asked := r.api.Policy.Name, r.api.Describe(r.api.limiter, p)
	if _, err := line.Of(r.api.limiter).Spec().Prepare(limit.Request(asked)); err != nil {
		return err
	}
	key := r.Header.Get("Idempotency-Key")
	ref := broker.Ref{Queue: r.api.Queue, ID: r.idPrefix() + hashOf(cmp.Or(key, rand.Text()))}
	if key != "" {
		if ref, err = g.locate(r, ref.ID); err != nil {
			return taskError(err)
		}
	}
	task := worker.Task{
		Type: httptask.TypePrefix + name, Payload: p.Encode(), Policy: name, Request: asked,
		Headers: map[string]string{httptask.BatchHeader: "gateway", broker.DropPayloadHeader: ""},
	}
	if err := g.findRoom(r, ref, len(task.Payload)); err != nil {
		return taskError(err)
	}
	// A client that leaves now must not leave its task without a place.
	_, err = g.tasks.Enqueue(context.WithoutCancel(r.Context()), task,
		asynq.TaskID(ref.ID), asynq.Queue(ref.Queue), asynq.MaxRetry(maxRetry), asynq.Timeout(r.api.TaskTimeout()))
	if errors.Is(err, asynq.ErrTaskIDConflict) {
		var note remote.Note
		if _, note, err = remote.Look(r.Context(), g.rdb, ref); note.Cancelled {
			return refuse(http.StatusConflict, "the task of this Idempotency-Key is cancelled, and its job has yet to stop; use another key")
		}
	}
	if err != nil {
		return taskError(err)
	}
	r.w.Header().Set("Location", "/tasks/"+name+"/"+ref.ID)
	writeJSON(r.w, http.StatusAccepted, map[string]string{"id": ref.ID})
	return nil
}

// findRoom counts a new task against what its client may keep in Redis.
func (g *Gateway) findRoom(r *request, ref broker.Ref, bytes int) error {
	if int64(bytes) > r.bounds.MaxStored {
		return refuse(http.StatusRequestEntityTooLarge, "the task is larger than the gateway's max_stored_bytes, %d", r.bounds.MaxStored)
	}
	fits, bound, err := g.store.Count(r.Context(), hashOf(r.client.Name), ref, bytes, r.bounds.MaxStored)
	switch {
	case fits || err != nil:
		return err
	case bound < r.bounds.MaxStored:
		return refuse(http.StatusTooManyRequests, "this client's tasks and results would take over %d bytes, its part of the memory that Redis has left", bound)
	}
	return refuse(http.StatusTooManyRequests, "this client's tasks and results would take over the gateway's max_stored_bytes, %d", bound)
}

// resultOf leaves out what the task cost, which is the operator's business.
func resultOf(info *asynq.TaskInfo) httptask.Result {
	result := httptask.ResultOf(info)
	result.Spend = ""
	return result
}

func viewOf(info *asynq.TaskInfo, note remote.Note) taskView {
	switch {
	case info.State == asynq.TaskStateActive || note.IsOut():
		return taskView{ID: info.ID, State: "running"}
	case info.State == asynq.TaskStateCompleted:
		return taskView{info.ID, "done", resultOf(info)}
	case info.State == asynq.TaskStateArchived:
		return taskView{info.ID, "failed", resultOf(info)}
	default:
		return taskView{ID: info.ID, State: "waiting"}
	}
}

func (g *Gateway) fetch(r *request, ref broker.Ref) error {
	wait, err := parseWait("wait", r.URL.Query().Get("wait"), 0)
	if err != nil {
		return err
	}
	if wait > 0 {
		ctx, cancel := context.WithTimeout(r.Context(), wait)
		defer cancel()
		defer context.AfterFunc(g.open, cancel)()
		_, _ = g.tasks.Wait(ctx, ref.Queue, ref.ID) // what follows says how it stands
	}
	info, note, err := remote.Look(r.Context(), g.rdb, ref)
	if err == nil {
		writeJSON(r.w, http.StatusOK, viewOf(info, note))
	}
	return err
}

func (g *Gateway) cancel(r *request, ref broker.Ref) error {
	outcome, err := broker.Cancel(r.Context(), g.rdb, ref)
	switch {
	case err != nil:
		return err
	case outcome == broker.NoTask:
		return asynq.ErrTaskNotFound
	case outcome == broker.TooLate:
		return refuse(http.StatusConflict, "the task is not waiting: it is running or has ended")
	case outcome == broker.Deleted:
		_ = line.Of(r.api.limiter).Leave(context.WithoutCancel(r.Context()), ref) // or else its place is dropped at its turn
	}
	r.w.WriteHeader(http.StatusNoContent)
	return nil
}
