package batchapi

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/throttle/upstream"
)

// openAI is OpenAI's batch API, or Azure's.
type openAI struct{ *client }

// labelKey is the key of a batch's metadata that has its label.
const labelKey = "sluice_part"

var openAIEndpoints = []string{"/chat/completions", "/completions", "/responses", "/embeddings", "/moderations", "/images/generations", "/images/edits"}

func (o *openAI) Rules() Rules {
	rules := Rules{Calls: 50_000, Inputs: 50_000, Bytes: 200_000_000, Between: "\n", Close: "\n", HasLabels: true}
	if o.isAzure {
		rules.Calls = 100_000
	}
	return rules
}

func (o *openAI) Route(p httptask.Payload, model string) (Target, error) {
	to, err := o.route(p, model, openAIEndpoints)
	if o.isAzure {
		// Whichever of Azure's paths a row has, its batches are under one.
		above, _, _ := strings.Cut(strings.TrimSuffix(to.Root, "/v1")+"/", "/openai/")
		to.Root = strings.TrimSuffix(above, "/") + "/openai/v1"
	}
	return to, err
}

func (o *openAI) Entry(to Target, id string, body []byte) []byte {
	deployment := ""
	if o.isAzure {
		deployment = to.Model
	}
	return fmt.Appendf(nil, `{"custom_id":%q,"method":"POST","url":"/v1%s","body":%s}`, id, to.Endpoint, bodyFor(body, deployment))
}

func fileName(h Handle) string { return h.Label + ".jsonl" }

func (o *openAI) Prepare(ctx context.Context, h *Handle, content *io.SectionReader) error {
	// Writing to memory cannot fail.
	var text strings.Builder
	form := multipart.NewWriter(&text)
	_ = form.WriteField("purpose", "batch")
	_, _ = form.CreateFormFile("file", fileName(*h))
	head := text.String()
	_ = form.Close()
	body := []*io.SectionReader{piece(head), content, piece(text.String()[len(head):])}
	file, err := o.object(ctx, call{method: http.MethodPost, to: h.Target, path: "/files", body: body, contentType: form.FormDataContentType()}, "id")
	if err != nil {
		return err
	}
	h.InputFile = file.Get("id").Str
	return o.awaitImport(ctx, *h, file)
}

// awaitImport waits for Azure, which takes a moment before a batch can use a file.
func (o *openAI) awaitImport(ctx context.Context, h Handle, file gjson.Result) (err error) {
	for began := time.Now(); slices.Contains([]string{"pending", "running"}, file.Get("status").Str); {
		if time.Since(began) > o.api.Timeout {
			return &Error{Reply: upstream.Reply{Class: upstream.Transient, Reason: "the uploaded file is not ready in time"}}
		}
		if err := sched.Sleep(ctx, time.Second); err != nil {
			return err
		}
		file, err = o.object(ctx, call{method: http.MethodGet, to: h.Target, path: "/files/" + h.InputFile}, "id")
	}
	return err
}

func (o *openAI) Create(ctx context.Context, h Handle, _ *io.SectionReader) (Status, error) {
	const form = `{"input_file_id":%s,"endpoint":"/v1%s","completion_window":"24h","metadata":{%q:%q}}`
	body := piece(fmt.Sprintf(form, httptask.Quoted(h.InputFile), h.Target.Endpoint, labelKey, h.Label))
	batch, err := o.object(ctx, call{method: http.MethodPost, to: h.Target, path: "/batches", body: []*io.SectionReader{body}}, "id")
	return o.status(batch), err
}

func (o *openAI) status(batch gjson.Result) Status {
	word := strings.ToLower(batch.Get("status").Str)
	s := Status{
		ID: batch.Get("id").Str, Word: word, Done: int(batch.Get("request_counts.completed").Int() + batch.Get("request_counts.failed").Int()),
		IsValidating: word == "validating", HasEnded: slices.Contains([]string{"completed", "failed", "expired", "cancelled"}, word), WasCancelled: word == "cancelled",
	}
	for _, field := range []string{"output_file_id", "error_file_id"} {
		if id := batch.Get(field).Str; id != "" {
			s.ResultFiles = append(s.ResultFiles, id)
		}
	}
	s.Succeeded = int(batch.Get("request_counts.completed").Int())
	s.LacksOutput = s.HasEnded && s.Succeeded > 0 && batch.Get("output_file_id").Str == ""
	if word == "failed" {
		var faults []fault
		_ = json.Unmarshal([]byte(batch.Get("errors.data").Raw), &faults) // what can be read is enough
		s.Refusal = o.refusalOfBatch(faults)
	}
	return s
}

func (o *openAI) Find(ctx context.Context, h Handle) (found []Status, err error) {
	err = o.list(ctx, h.Target, "/batches", "after", func(batch gjson.Result) bool {
		if batch.Get("metadata."+labelKey).Str == h.Label || batch.Get("input_file_id").Str == h.InputFile {
			found = append(found, o.status(batch))
		}
		return found == nil
	})
	return found, err
}

func (o *openAI) IsBusy(ctx context.Context, to Target) (busy bool, err error) {
	err = o.list(ctx, to, "/batches", "after", func(batch gjson.Result) bool {
		// The provider may name the model with its date.
		model := batch.Get("model").Str
		busy = !o.status(batch).HasEnded && (model == "" || o.isAzure || strings.HasPrefix(model, to.Model))
		return !busy
	})
	return busy, err
}

func (o *openAI) Get(ctx context.Context, h Handle) (Status, error) {
	batch, err := o.object(ctx, call{method: http.MethodGet, to: h.Target, path: "/batches/" + h.ID}, "status")
	return o.status(batch), err
}

func (o *openAI) Cancel(ctx context.Context, h Handle) error {
	return o.send(ctx, http.MethodPost, h.Target, "/batches/"+h.ID+"/cancel")
}

func (o *openAI) Download(ctx context.Context, h Handle, read func(io.Reader) error) error {
	for _, id := range h.ResultFiles {
		if err := o.stream(ctx, call{method: http.MethodGet, to: h.Target, path: "/files/" + id + "/content"}, read); err != nil {
			return err
		}
	}
	return nil
}

// passingFault finds the codes that speak of the provider, and not of the call.
var passingFault = regexp.MustCompile(`(?i)^$|time_?d?_?out|server|internal|unavailable|rate_limit|overload`)

func (o *openAI) Result(line []byte) (Result, bool) {
	var read struct {
		ID       string             `json:"custom_id"`
		Response *httptask.Response `json:"response"`
		Error    *fault             `json:"error"`
	}
	if json.Unmarshal(line, &read) != nil || read.ID == "" {
		return Result{}, false
	}
	result := Result{ID: read.ID}
	switch said := read.Error; {
	case read.Response != nil && read.Response.StatusCode > 0:
		result.Response = &httptask.Response{StatusCode: read.Response.StatusCode, RequestID: read.Response.RequestID, Body: read.Response.Body}
		if said != nil && !gjson.ParseBytes(read.Response.Body).IsObject() {
			result.Response.Body = said.reply().Body
		}
	case said == nil:
	case said.Code == "batch_expired" || said.Code == "batch_cancelled":
		result.WasNotRun = true
	case o.refusalOfBatch([]fault{*said}).Cause == Blocked:
		result.Response = said.reply()
	default:
		result.Failure = &httptask.Failure{Code: httptask.RequestFailed, Message: fmt.Sprintf("%s (%s)", said.words(), said.Code)}
		result.MayPass = passingFault.MatchString(said.Code)
	}
	return result, true
}

func (o *openAI) Delete(ctx context.Context, h Handle) error {
	files := slices.Clone(h.ResultFiles)
	if h.InputFile != "" {
		files = append(files, h.InputFile)
	} else {
		err := o.list(ctx, h.Target, "/files", "after", func(file gjson.Result) bool {
			if file.Get("filename").Str == fileName(h) {
				files = append(files, file.Get("id").Str)
			}
			return len(files) == 0
		})
		if err != nil && !IsGone(err) {
			return err
		}
	}
	for _, id := range files {
		if err := o.remove(ctx, h.Target, "/files/"+id); err != nil {
			return err
		}
	}
	return nil
}
