package httptask

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hibiken/asynq"
)

// BatchHeader marks a task whose result is a Result, and not the bare reply.
const BatchHeader = "sluice-v1-batch"

// Result is the part of a line of OpenAI's batch output that a call decides.
type Result struct {
	Response *Response `json:"response"`
	// Error is set for a failure with no usable reply.
	Error *Failure `json:"error"`
	// Spend is what the row's calls were charged, those of failed attempts too. It is empty if the worker has no prices.
	Spend json.Number `json:"spend,omitempty"`
	// DuplicateOf names the row whose result this is a copy of. Packed counts the rows that have shared this one's call, itself included.
	DuplicateOf string `json:"duplicate_of,omitempty"`
	Packed      int    `json:"packed,omitempty"`
}

// Response is an API's reply. A body that is not JSON is a string: the text
// itself, or with BodyEncoding "base64", its bytes.
type Response struct {
	StatusCode   int             `json:"status_code"`
	RequestID    string          `json:"request_id"`
	Body         json.RawMessage `json:"body"`
	ContentType  string          `json:"content_type,omitempty"`
	BodyEncoding string          `json:"body_encoding,omitempty"`
	// Headers has those that the API's keep_headers names, as it spells them.
	Headers map[string]string `json:"headers,omitempty"`
	// Member is that of the pool which answered.
	Member string `json:"member,omitempty"`
	// Accepted is set if a rule makes a success of a status that is not one.
	Accepted bool `json:"accepted,omitempty"`
	// Files has those that were saved of the reply. One that is the whole reply leaves no body.
	Files []File `json:"files,omitempty"`
}

// File is one that a task has saved.
type File struct {
	// Path is a local one, or an address such as s3://bucket/key.
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	Type   string `json:"type"`
	SHA256 string `json:"sha256"`
}

// Failure says why a row has no reply.
type Failure struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	// Line is the row's line in the input.
	Line int `json:"line,omitempty"`
}

// Failed returns the result of a row that has no reply.
func Failed(code, message string) Result {
	return Result{Error: &Failure{Code: code, Message: message}}
}

// OK reports whether the call succeeded.
func (r Result) OK() bool {
	return r.Error == nil && r.Response != nil && (r.Response.Accepted || isGoodStatus(r.Response.StatusCode))
}

// LooksLikeOutage reports whether the call failed as it would if the API were down.
func (r Result) LooksLikeOutage() bool {
	if r.Response == nil {
		return r.Error != nil && r.Error.Code == RequestFailed
	}
	return r.Response.StatusCode >= http.StatusInternalServerError
}

// LostOutput reports whether the call succeeded, and its files were not kept.
func (r Result) LostOutput() bool {
	return r.Response != nil && r.Error != nil && slices.Contains([]string{MissingOutput, DownloadFailed, SaveFailed}, r.Error.Code)
}

func isGoodStatus(status int) bool { return status/100 == 2 || status == http.StatusNotModified }

func (r *Response) setBody(body []byte, contentType string) {
	switch {
	case !utf8.Valid(body):
		r.ContentType, r.BodyEncoding = contentType, "base64"
		r.Body, _ = json.Marshal(body)
	case json.Valid(body):
		r.Body = body
	default:
		r.ContentType = contentType
		r.Body, _ = json.Marshal(string(body))
	}
}

// Line encodes a value as one line of JSON, leaving <, > and & as they are.
func Line[T any](value T) ([]byte, error) {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return line.Bytes(), err
}

// Quoted returns a text as a string of JSON, leaving <, > and & as they are.
func Quoted(text string) string {
	line, _ := Line(text) // a string always encodes
	return string(line[:len(line)-1])
}

type captureKey struct{}

// Capture has a batch task's result put in r, and not in Redis.
func Capture(ctx context.Context, r *Result) context.Context {
	return context.WithValue(ctx, captureKey{}, r)
}

// The error codes of a good status with a bad body, of a call that got no reply, and of a task that ended with no call to show for it.
const (
	ErrorInReply  = "error_in_reply"
	RequestFailed = "request_failed"
	TaskFailed    = "task_failed"
)

// Explained returns the result of a task that has failed with an error. It gains that error unless its reply's status and body say as much.
func (r Result) Explained(failure string) Result {
	switch {
	case r.Error != nil || r.OK():
	case r.Response == nil:
		r.Error = &Failure{Code: TaskFailed, Message: failure}
	case !strings.Contains(failure, fmt.Sprint("HTTP ", r.Response.StatusCode)):
		r.Error = &Failure{Code: TaskFailed, Message: failure} // the reply is an earlier attempt's
	case r.Response.StatusCode < http.StatusBadRequest || len(bytes.Trim(r.Response.Body, `"{} `)) == 0:
		r.Error = &Failure{Code: "http_error", Message: failure}
	}
	return r
}

// ResultOf reads the result of a task with a BatchHeader that has ended.
func ResultOf(info *asynq.TaskInfo) Result {
	var result Result
	if json.Unmarshal(info.Result, &result) != nil {
		result = Result{}
	}
	if info.LastErr != "" && info.State == asynq.TaskStateArchived {
		return result.Explained(info.LastErr)
	}
	return cmp.Or(result, Failed(TaskFailed, "the task ended with no result"))
}
