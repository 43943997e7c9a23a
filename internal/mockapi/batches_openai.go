package mockapi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

type mockFile struct {
	name    string
	content []byte
}

func (f mockFile) object(id, status string) string {
	return fmt.Sprintf(`{"id":%q,"object":"file","bytes":%d,"created_at":1,"filename":%q,"purpose":"batch","status":%q}`, id, len(f.content), f.name, status)
}

func (b *Batches) routeOpenAI() {
	root := "/v1"
	if b.dialect == "azure-openai" {
		root = "/openai/v1"
	}
	for route, handle := range map[string]http.HandlerFunc{
		"POST /files": b.upload, "GET /files": b.listFiles, "GET /files/{id}": b.serveFile, "GET /files/{id}/content": b.serveFile, "DELETE /files/{id}": b.serveFile,
		"POST /batches": b.createFromFile, "GET /batches/{id}": b.serveBatch, "POST /batches/{id}/cancel": b.serveBatch, "POST /chat/completions": b.answerLive,
		"GET /batches": func(w http.ResponseWriter, r *http.Request) { b.page(w, r.FormValue("after"), b.batchObject) },
	} {
		b.routes.Handle(strings.Replace(route, " ", " "+root, 1), handle)
	}
}

func (b *Batches) upload(w http.ResponseWriter, r *http.Request) {
	file, header, err := r.FormFile("file")
	if err != nil || r.FormValue("purpose") != "batch" || !strings.HasSuffix(header.Filename, ".jsonl") {
		b.refuse(w, http.StatusBadRequest, "invalid_request", "Send a .jsonl file with the purpose batch.")
		return
	}
	content, _ := io.ReadAll(file)
	id := b.newID("file-")
	b.files[id] = mockFile{header.Filename, content}
	_, _ = fmt.Fprint(w, b.files[id].object(id, "processed"))
}

func (b *Batches) listFiles(w http.ResponseWriter, _ *http.Request) {
	var items []string
	for id, file := range b.files {
		items = append(items, file.object(id, "processed"))
	}
	_, _ = fmt.Fprintf(w, `{"object":"list","data":[%s],"has_more":false}`, strings.Join(items, ","))
}

func (b *Batches) serveFile(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	file, found := b.files[id]
	switch {
	case !found:
		b.refuse(w, http.StatusNotFound, "not_found", "No such file.")
	case r.Method == http.MethodDelete:
		delete(b.files, id)
		_, _ = fmt.Fprintf(w, `{"id":%q,"object":"file","deleted":true}`, id)
	case strings.HasSuffix(r.URL.Path, "/content"):
		w.Header().Set("Content-Type", "application/octet-stream")
		_, _ = w.Write(file.content)
	default:
		_, _ = fmt.Fprint(w, file.object(id, "processed"))
	}
}

func (b *Batches) createFromFile(w http.ResponseWriter, r *http.Request) {
	var order struct {
		File     string `json:"input_file_id"`
		Window   string `json:"completion_window"`
		Endpoint string
		Metadata map[string]string
	}
	_ = json.NewDecoder(r.Body).Decode(&order) // it then names no file
	file, found := b.files[order.File]
	if !found || order.Window != "24h" {
		b.refuse(w, http.StatusBadRequest, "invalid_request", "Name a file, and the window 24h.")
		return
	}
	if !b.hasCredit() {
		b.refuse(w, http.StatusBadRequest, "billing_hard_limit_reached", "Billing hard limit has been reached")
		return
	}
	m := &mockBatch{id: b.newID("batch_"), endpoint: order.Endpoint, inputFile: order.File, metadata: order.Metadata, created: time.Now()}
	b.validate(m, file.content)
	if m.faults == nil && !b.enqueue(m) {
		message := "Enqueued token limit reached for m in organization org-1. Please try again once some in_progress batches have been completed."
		if !b.terms.HidesCap {
			message = strings.Replace(message, "Please", fmt.Sprintf("Limit: %d,%03d enqueued tokens. Please", b.terms.Cap/1000, b.terms.Cap%1000), 1)
		}
		m.fail("token_limit_exceeded", message, 0)
	}
	if m.hasEnded = m.faults != nil; m.hasEnded {
		b.record.Refused++
		b.writeResultFiles(m)
	}
	b.batches = append(b.batches, m)
	_, _ = fmt.Fprint(w, b.objectAs(m, "validating"))
}

func (m *mockBatch) fail(code, message string, line int) {
	place := "null"
	if line > 0 {
		place = fmt.Sprint(line)
	}
	m.faults = append(m.faults, fmt.Sprintf(`{"code":%q,"message":%q,"param":null,"line":%s}`, code, message, place))
}

func (b *Batches) validate(m *mockBatch, content []byte) {
	ids, model := map[string]bool{}, ""
	for text := range bytes.Lines(content) {
		var request batchRequest
		err := json.Unmarshal(text, &request)
		body, prompt := request.read()
		m.requests, m.size = append(m.requests, request), m.size+len(strings.Fields(prompt))
		switch line := len(m.requests); {
		case err != nil:
			m.fail("invalid_json_line", "This line is not parseable as valid JSON.", line)
		case ids[request.ID] || request.ID == "":
			m.fail("duplicate_custom_id", "The custom_id for this request is a duplicate of another request.", line)
		case request.URL != m.endpoint || request.Method != http.MethodPost:
			m.fail("url_mismatch", "The URL provided for this request does not match the batch endpoint.", line)
		case body.Model != "m" && body.Model != "n":
			m.fail("model_not_found", "The provided model is not supported by the Batch API.", line)
		case model != "" && body.Model != model:
			m.fail("model_mismatch", "Each batch must contain requests for a single model.", line)
		case body.Stream || strings.HasPrefix(prompt, "invalid"):
			m.fail("invalid_request", "This request is not valid.", line)
		}
		ids[request.ID], model = true, body.Model
	}
	if len(m.requests) == 0 {
		m.fail("empty_batch", "The batch input file is empty.", 0)
	} else if b.terms.MostRequests > 0 && len(m.requests) > b.terms.MostRequests {
		m.fail("too_many_tasks", "The batch has too many requests.", 0)
	}
}

func (b *Batches) serveBatch(w http.ResponseWriter, r *http.Request) {
	m := b.find(w, r)
	switch {
	case m == nil:
	case r.Method == http.MethodGet:
		_, _ = fmt.Fprint(w, b.batchObject(m))
	case m.hasEnded:
		b.refuse(w, http.StatusConflict, "invalid_request", "A batch that has ended cannot be cancelled.")
	default:
		m.isCancelled = true
		_, _ = fmt.Fprint(w, b.objectAs(m, "cancelling"))
	}
}

func (b *Batches) batchObject(m *mockBatch) string {
	switch {
	case m.faults != nil:
		return b.objectAs(m, "failed")
	case !m.hasEnded:
		return b.objectAs(m, "in_progress")
	case m.isCancelled:
		return b.objectAs(m, "cancelled")
	case m.expired:
		return b.objectAs(m, "expired")
	}
	return b.objectAs(m, "completed")
}

func (b *Batches) objectAs(m *mockBatch, status string) string {
	file := func(id string) string {
		if _, found := b.files[id]; !found {
			return "null"
		}
		return `"` + id + `"`
	}
	faults := "null"
	if status == "failed" {
		faults = `{"object":"list","data":[` + strings.Join(m.faults, ",") + `]}`
	}
	metadata, _ := json.Marshal(m.metadata)
	const form = `{"id":%q,"object":"batch","endpoint":%q,"errors":%s,"input_file_id":%q,"completion_window":"24h","status":%q,"output_file_id":%s,"error_file_id":%s,` +
		`"created_at":%d,"request_counts":{"total":%d,"completed":%d,"failed":%d},"metadata":%s}`
	return fmt.Sprintf(form, m.id, m.endpoint, faults, m.inputFile, status, file("file-out-"+m.id), file("file-err-"+m.id),
		m.created.Unix(), len(m.requests), m.succeeded, max(len(m.results)-m.succeeded, 0), metadata)
}

// writeResultFiles makes no file that would be empty, but for Azure's file of errors.
func (b *Batches) writeResultFiles(m *mockBatch) {
	var good, bad []byte
	for _, r := range m.results {
		const answered = `{"id":"batch_req_1","custom_id":%q,"response":{"status_code":%d,"request_id":"r","body":%s},"error":null}` + "\n"
		switch {
		case r.status == http.StatusOK:
			good = fmt.Appendf(good, answered, r.id, r.status, r.body)
		case r.reason != "":
			bad = fmt.Appendf(bad, `{"id":"batch_req_1","custom_id":%q,"response":null,"error":{"code":"batch_%s","message":"It was not run."}}`+"\n", r.id, r.reason)
		case r.status == 0:
			bad = fmt.Appendf(bad, answered, r.id, 0, "null")
		default:
			bad = fmt.Appendf(bad, answered, r.id, r.status, r.body)
		}
	}
	if good != nil {
		b.files["file-out-"+m.id] = mockFile{"output.jsonl", good}
	}
	if bad != nil || b.dialect == "azure-openai" {
		b.files["file-err-"+m.id] = mockFile{"error.jsonl", bad}
	}
}
