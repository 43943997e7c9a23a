package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/credential"
	"github.com/sluice/sluice/internal/denial"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/status"
	"github.com/sluice/sluice/throttle"
)

// refusal is an answer of the gateway's own.
type refusal struct {
	status  int
	message string
	// code replaces the status's usual one. retryAfter is 0 if there is no telling.
	code       string
	retryAfter time.Duration
}

func refuse(status int, format string, args ...any) *refusal {
	return &refusal{status: status, message: fmt.Sprintf(format, args...)}
}

func (r *refusal) Error() string { return r.message }

// neverSent is the failure of a request of which the API has had nothing.
type neverSent struct{ error }

func (n neverSent) Unwrap() error { return n.error }

// budgetSpent is OpenAI's code for a 429 that is not worth a retry.
const budgetSpent = "insufficient_quota"

// refusalFor words an error of the limiter's, or of a call that got no reply.
func (g *Gateway) refusalFor(a *api, err error) *refusal {
	if own, ok := errors.AsType[*refusal](err); ok {
		return own
	}
	if spent, ok := errors.AsType[*throttle.SpentError](err); ok {
		return &refusal{http.StatusTooManyRequests, spent.Error(), budgetSpent, spent.RetryAfter}
	}
	if denied, ok := errors.AsType[*throttle.DeniedError](err); ok {
		return tooLongAWait(a, denied.Probe)
	}
	if failure, ok := errors.AsType[*credential.Failure](err); ok {
		return &refusal{status: http.StatusServiceUnavailable, message: "the call was not made: " + failure.Reason, retryAfter: failure.Wait}
	}
	text := strings.TrimPrefix(a.Endpoints.Secrets().RedactText(err.Error()), "sluice: ")
	switch {
	case errors.As(err, new(*throttle.CostError)):
		return refuse(http.StatusRequestEntityTooLarge, "%s", text)
	case denial.IsFinal(err):
		return refuse(http.StatusBadRequest, "%s", text)
	case errors.As(err, new(*line.NoAnswerError)):
		return refuse(http.StatusBadGateway, "the API sent %s", text)
	case errors.Is(err, throttle.ErrQueueFull):
		return refuse(http.StatusTooManyRequests, "the queue of a limit is full")
	case errors.Is(err, context.Canceled):
		return refuse(http.StatusServiceUnavailable, "the call was cut short")
	}
	// The cause names hosts, which are the operator's business.
	g.log.Warn("the gateway could not serve a request", zap.String("policy", a.Policy.Name), zap.String("error", text))
	switch {
	case errors.Is(err, throttle.ErrUnavailable):
		return refuse(http.StatusServiceUnavailable, "the gateway cannot reach Redis")
	case errors.As(err, new(neverSent)):
		return refuse(http.StatusBadGateway, "the gateway cannot connect to the API, so the call was not made")
	case errors.Is(err, context.DeadlineExceeded):
		return refuse(http.StatusGatewayTimeout, "the API did not answer within %s; the call may have been carried out", status.Duration(a.Timeout.Seconds()))
	}
	return refuse(http.StatusBadGateway, "the connection to the API failed; the call may have been carried out")
}

func tooLongAWait(a *api, p throttle.Probe) *refusal {
	if p.Limit == limit.Paused || p.Limit == limit.TenantPaused {
		return &refusal{status: http.StatusTooManyRequests, message: "the request waited for " + status.Cause(p.Limit) + ", whose end is not known", retryAfter: defaultMaxWait}
	}
	if p.RetryAfter < time.Second/2 && p.Limit == script.BindsLearnedRate || p.RetryAfter == 0 {
		return refuse(http.StatusTooManyRequests, "the request's turn did not come within its Sluice-Max-Wait")
	}
	wait := status.Duration(p.RetryAfter.Seconds())
	cause := status.Cause(p.Limit)
	if p.Limit == limit.Cooldown {
		cause = "a cooldown, or a hold after the API refused the key or its credit" // a probe names both alike
	}
	r := refuse(http.StatusTooManyRequests, "the request cannot go within its Sluice-Max-Wait, because of %s; a new one would wait about %s", cause, wait)
	if rule, _ := line.Of(a.limiter).Spec().Find(p.Limit); rule != nil && rule.Unit == throttle.Spend && p.RetryAfter > time.Minute {
		r.code, r.message = budgetSpent, fmt.Sprintf("the budget %q is spent, or has less left than this call may cost; it has room again in %s", p.Limit, wait)
	}
	r.retryAfter = p.RetryAfter
	return r
}

// kinds has, for each status, Anthropic's type of error, OpenAI's code and Google's status.
var kinds = map[int][3]string{
	http.StatusBadRequest:            {"invalid_request_error", "invalid_request", "INVALID_ARGUMENT"},
	http.StatusUnauthorized:          {"authentication_error", "invalid_api_key", "UNAUTHENTICATED"},
	http.StatusForbidden:             {"permission_error", "permission_denied", "PERMISSION_DENIED"},
	http.StatusNotFound:              {"not_found_error", "not_found", "NOT_FOUND"},
	http.StatusRequestEntityTooLarge: {"request_too_large", "request_too_large", "INVALID_ARGUMENT"},
	http.StatusTooManyRequests:       {"rate_limit_error", "rate_limit_exceeded", "RESOURCE_EXHAUSTED"},
	http.StatusInternalServerError:   {"api_error", "server_error", "UNAVAILABLE"},
}

// errorBody is at once the error of OpenAI, Anthropic and GitHub, and with a number for its code, of Gemini.
type errorBody[Code string | int] struct {
	Type    string `json:"type"`
	Message string `json:"message"`
	Error   struct {
		Type    string  `json:"type"`
		Code    Code    `json:"code"`
		Status  string  `json:"status"`
		Message string  `json:"message"`
		Param   *string `json:"param"`
	} `json:"error"`
}

func writeRefusal[Code string | int](w http.ResponseWriter, r *refusal, kind [3]string, code Code) {
	body := errorBody[Code]{Type: "error", Message: "sluice: " + r.message}
	body.Error.Type, body.Error.Code, body.Error.Status, body.Error.Message = kind[0], code, kind[2], body.Message
	writeJSON(w, r.status, body)
}

// writeError answers in the shape of the API's own errors. It tells a stranger nothing of the API.
func writeError(w http.ResponseWriter, a *api, known bool, r *refusal) {
	kind := cmp.Or(kinds[r.status], kinds[r.status/100*100])
	if r.status == http.StatusTooManyRequests || r.status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", strconv.FormatInt(int64(max((r.retryAfter+time.Second-1)/time.Second, 1)), 10))
	}
	if r.code == budgetSpent {
		w.Header().Set("X-Should-Retry", "false")
	}
	if known && a != nil && a.DialectName == "gemini" {
		writeRefusal(w, r, kind, r.status)
	} else {
		writeRefusal(w, r, kind, cmp.Or(r.code, kind[1]))
	}
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	data, _ := httptask.Line(body) // it holds only strings, numbers and JSON that has been decoded
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = w.Write(data) // the client has left
}
