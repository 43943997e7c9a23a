package batchapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/throttle/upstream"
)

// anthropic is Anthropic's batch API. Its batches have no label, so only the IDs of their calls can show whose they are.
type anthropic struct{ *client }

const (
	messageBatches = "/messages/batches"
	// earlierKept is how many of the batches from before a create are noted, since some may be deleted.
	earlierKept = 10
)

func (a *anthropic) Rules() Rules {
	return Rules{Calls: 100_000, Inputs: 100_000, Bytes: 256_000_000, Open: `{"requests":[`, Between: ",", Close: "]}", QueuesCalls: true}
}

func (a *anthropic) Route(p httptask.Payload, model string) (Target, error) {
	return a.route(p, model, []string{"/messages"})
}

func (a *anthropic) Entry(_ Target, id string, body []byte) []byte {
	return fmt.Appendf(nil, `{"custom_id":%q,"params":%s}`, id, bodyFor(body, ""))
}

func (a *anthropic) Prepare(ctx context.Context, h *Handle, _ *io.SectionReader) error {
	h.Earlier = nil
	return a.list(ctx, h.Target, messageBatches, "after_id", func(batch gjson.Result) bool {
		h.Earlier = append(h.Earlier, strings.Clone(batch.Get("id").Str))
		return len(h.Earlier) < earlierKept
	})
}

func (a *anthropic) Create(ctx context.Context, h Handle, content *io.SectionReader) (Status, error) {
	batch, err := a.object(ctx, call{method: http.MethodPost, to: h.Target, path: messageBatches, body: []*io.SectionReader{content}}, "id")
	// Nothing is documented that tells a full queue from too many calls. Taking it for the first costs a smaller part.
	if failure, ok := errors.AsType[*Error](err); ok && failure.Status == http.StatusTooManyRequests && failure.Class != upstream.Blocked {
		failure.Refusal = &Refusal{Cause: QueueFull, Reason: failure.Reason}
	}
	return a.status(h.Target, batch), err
}

func (a *anthropic) status(to Target, batch gjson.Result) Status {
	word := batch.Get("processing_status").Str
	s := Status{ID: batch.Get("id").Str, Word: word, HasEnded: word == "ended", WasCancelled: batch.Get("cancel_initiated_at").Str != ""}
	// The address names the provider's own host, which is not the base URL's where a proxy stands between.
	results := messageBatches + "/" + s.ID + "/results"
	if address, err := url.Parse(batch.Get("results_url").Str); err == nil && strings.HasPrefix(address.Path, to.Root+"/") {
		results = strings.TrimPrefix(address.Path, to.Root)
	}
	if s.HasEnded {
		s.ResultFiles, s.Succeeded = []string{results}, int(batch.Get("request_counts.succeeded").Int())
	}
	return s
}

func (a *anthropic) Find(ctx context.Context, h Handle) (found []Status, err error) {
	err = a.list(ctx, h.Target, messageBatches, "after_id", func(batch gjson.Result) bool {
		if slices.Contains(h.Earlier, batch.Get("id").Str) {
			return false
		}
		calls := 0
		for _, count := range batch.Get("request_counts").Map() {
			calls += int(count.Int())
		}
		if calls == h.Calls || calls == 0 {
			found = append(found, a.status(h.Target, batch))
		}
		return true
	})
	return found, err
}

func (a *anthropic) IsBusy(ctx context.Context, to Target) (busy bool, err error) {
	err = a.list(ctx, to, messageBatches, "after_id", func(batch gjson.Result) bool {
		busy = !a.status(to, batch).HasEnded
		return !busy
	})
	return busy, err
}

func (a *anthropic) Get(ctx context.Context, h Handle) (Status, error) {
	batch, err := a.object(ctx, call{method: http.MethodGet, to: h.Target, path: messageBatches + "/" + h.ID}, "processing_status")
	return a.status(h.Target, batch), err
}

func (a *anthropic) Cancel(ctx context.Context, h Handle) error {
	return a.send(ctx, http.MethodPost, h.Target, messageBatches+"/"+h.ID+"/cancel")
}

func (a *anthropic) Download(ctx context.Context, h Handle, read func(io.Reader) error) error {
	return a.stream(ctx, call{method: http.MethodGet, to: h.Target, path: h.ResultFiles[0]}, read)
}

// statusOfError has the status with which a live call gets each type of error. Any other is a fault of the provider's.
var statusOfError = map[string]int{
	"invalid_request_error": 400, "authentication_error": 401, "billing_error": 402, "permission_error": 403, "not_found_error": 404,
	"request_too_large": 413, "rate_limit_error": 429, "overloaded_error": statusOverloaded,
}

func (a *anthropic) Result(line []byte) (Result, bool) {
	var read struct {
		ID     string `json:"custom_id"`
		Result struct {
			Type           string
			Message, Error json.RawMessage
		}
	}
	if json.Unmarshal(line, &read) != nil || read.ID == "" {
		return Result{}, false
	}
	result := Result{ID: read.ID}
	switch read.Result.Type {
	case "succeeded":
		result.Response = &httptask.Response{StatusCode: http.StatusOK, Body: read.Result.Message}
	case "errored":
		said := gjson.ParseBytes(read.Result.Error)
		status := cmp.Or(statusOfError[said.Get("error.type").Str], http.StatusInternalServerError)
		result.Response = &httptask.Response{StatusCode: status, RequestID: said.Get("request_id").Str, Body: read.Result.Error}
	case "expired", "canceled":
		result.WasNotRun = true
	}
	return result, true
}

func (a *anthropic) Delete(ctx context.Context, h Handle) error {
	if h.ID == "" {
		return nil
	}
	return a.remove(ctx, h.Target, messageBatches+"/"+h.ID)
}
