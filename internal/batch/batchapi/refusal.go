package batchapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/throttle/upstream"
)

// Cause is why a provider has not taken a batch.
type Cause int

// The causes.
const (
	// Unexplained is none of the others.
	Unexplained Cause = iota
	// QueueFull is for a batch that does not fit beside those that are queued, or ever.
	QueueFull
	// TooLarge is for one with too many calls or bytes.
	TooLarge
	// Blocked is for an account with no credit, or a key that is refused.
	Blocked
	// BadModel is for a fault that all its calls have, and BadCalls for one that some have.
	BadModel
	BadCalls
)

// Refusal is a provider's word that it has not taken a batch.
type Refusal struct {
	Cause  Cause
	Reason string
	// Cap is the queue's, if the provider has named it.
	Cap int64
	// Replies has the reply that each bad call would have had by itself, by its position from 0. For a BadModel, the first is for all.
	Replies map[int]*httptask.Response
}

// fault is a provider's error. Line counts a batch's calls from 1.
type fault struct {
	Code    string `json:"code,omitempty"`
	Message string `json:"message"`
	Param   string `json:"param,omitempty"`
	Line    int    `json:"line,omitempty"`
}

func (f fault) words() string {
	const longest = 500
	message := strings.Join(strings.Fields(f.Message), " ")
	return strings.ToValidUTF8(message[:min(len(message), longest)], "")
}

// reply is the refusal of a single call that has the fault.
func (f fault) reply() *httptask.Response {
	f.Line = 0
	body, _ := json.Marshal(map[string]fault{"error": f}) // it has only strings
	return &httptask.Response{StatusCode: http.StatusBadRequest, Body: body}
}

var (
	// capInMessage finds OpenAI's "Limit: 90,000" and Azure's "limit of 30K".
	capInMessage = regexp.MustCompile(`(?i)limit(?::| of)\s*(\d[\d,]*(?:\.\d+)?)([KMB]\b)?`)
	// callInMessage finds the call that Anthropic means, from 0.
	callInMessage = regexp.MustCompile(`\brequests[.\[](\d+)`)
	tooLarge      = regexp.MustCompile(`(?i)too_many_tasks|maximum_requests_exceeded|file_too_large|file is too large|exceeds the maximum (allowed )?(file )?size`)
)

func capIn(message string) int64 {
	found := capInMessage.FindStringSubmatch(message)
	if found == nil {
		return 0
	}
	n, _ := strconv.ParseFloat(strings.ReplaceAll(found[1], ",", ""), 64)
	return int64(min(n*map[string]float64{"": 1, "K": 1e3, "M": 1e6, "B": 1e9}[strings.ToUpper(found[2])], 1e15))
}

// refusalOf reads the faults that a provider has found in a batch.
func refusalOf(faults []fault, reason string) *Refusal {
	r := &Refusal{Reason: reason, Replies: map[int]*httptask.Response{}}
	for _, f := range faults {
		switch {
		case f.Code == "token_limit_exceeded":
			return &Refusal{Cause: QueueFull, Reason: reason, Cap: capIn(f.Message)}
		case tooLarge.MatchString(f.Code + " " + f.Message):
			return &Refusal{Cause: TooLarge, Reason: reason}
		case f.Code == "model_not_found" || f.Param == "body.model":
			return &Refusal{Cause: BadModel, Reason: reason, Replies: map[int]*httptask.Response{0: f.reply()}}
		case f.Line > 0:
			r.Cause, r.Replies[f.Line-1] = BadCalls, f.reply()
		}
	}
	return r
}

// refusalOfCall reads the 4xx of an upload or a create.
func refusalOfCall(status int, said fault, reason string) *Refusal {
	if status == http.StatusRequestEntityTooLarge {
		return &Refusal{Cause: TooLarge, Reason: reason}
	}
	if found := callInMessage.FindStringSubmatch(said.Message); found != nil && status == http.StatusBadRequest {
		position, _ := strconv.Atoi(found[1])
		said.Line = position + 1
	}
	if r := refusalOf([]fault{said}, reason); r.Cause != Unexplained {
		return r
	}
	return nil
}

// refusalOfBatch reads the errors of a batch that has failed.
func (c *client) refusalOfBatch(faults []fault) *Refusal {
	reason := "the provider gives no reason"
	if len(faults) > 0 {
		reason = fmt.Sprintf("%s (%s)", faults[0].words(), cmp.Or(faults[0].Code, "no code"))
	}
	for _, f := range faults {
		if read := c.api.Dialect.Read(http.StatusBadRequest, nil, f.reply().Body); read.Class == upstream.Blocked {
			return &Refusal{Cause: Blocked, Reason: strings.TrimPrefix(read.Reason, "HTTP 400: ") + ": " + f.words()}
		}
	}
	return refusalOf(faults, reason)
}
