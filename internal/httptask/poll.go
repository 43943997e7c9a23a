package httptask

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/denial"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/remote"
	"github.com/sluice/sluice/throttle/upstream"
)

func readHandle(data json.RawMessage) (h handle) {
	_ = json.Unmarshal(data, &h) // this package has written it, or there is none
	return h
}

// Poll implements remote.Provider.
func (a *attempt) Poll(ctx context.Context, data json.RawMessage) (remote.Progress, error) {
	h := readHandle(data)
	switch {
	case h.Response != nil:
		a.earlierSpend = h.Spend
		return remote.Progress{State: remote.Done}, nil
	case a.job == nil:
		return remote.Progress{}, &remote.Failure{Code: remote.JobFailed, Message: "the task has a job at the provider, and the config no longer says how to follow it"}
	case h.Poll == "":
		return remote.Progress{State: remote.Gone, Reason: "the job ended with its submit, and its reply gave no way to ask for it again"}, nil
	}
	r, err := a.fetch(ctx, fetch{what: "the job's poll", method: a.job.Poll.Method, address: h.Poll, toJobHosts: true})
	if errors.Is(err, asynq.SkipRetry) || denial.IsFinal(err) {
		return remote.Progress{}, &remote.Failure{Code: remote.JobFailed, Message: err.Error()}
	}
	if err != nil {
		return remote.Progress{}, err
	}
	a.last = r
	if r.outcome.Accepted || a.saysFailed(r) {
		return a.progressOf(r), nil
	}
	if r.StatusCode == http.StatusNotFound || r.StatusCode == http.StatusGone {
		return remote.Progress{State: remote.Gone, Reason: "the provider no longer knows the job: " + a.api.faultOf(r).Error()}, nil
	}
	return remote.Progress{}, a.api.faultOf(r)
}

// saysFailed reports whether a poll's 4xx names the job's status. A field that is only present may be the poll's own error.
func (a *attempt) saysFailed(r *reply) bool {
	met := firstMet(a.job.Failed, r.body.Short)
	return r.StatusCode/100 == 4 && met != nil && len(met.Equals) > 0
}

// progressOf reads what a reply says of its job.
func (a *attempt) progressOf(r *reply) remote.Progress {
	body := r.body.Short
	progress := remote.Progress{Wait: retryAfter(r.Header)}
	switch failed := firstMet(a.job.Failed, body); {
	case failed != nil:
		progress.State, progress.Reason = remote.Failed, reasonOf(failed, a.api.secretsOf(r.Response).Redact(body))
	case firstMet(a.job.Done, body) != nil:
		progress.State, progress.MoreUsage = remote.Done, !a.job.Result.IsZero() && !a.savesWholeReply()
	case a.job.saysCancelled(body):
		progress.State, progress.Reason = remote.Failed, "the job was cancelled at the provider"
	}
	progress.Usage = a.usageIn(r)
	progress.Used = progress.Usage.Amounts.RoundedUp()
	for unit := range progress.Used {
		if a.api.Dialect.Usage.NoRefund && price.IsTokens(unit) {
			progress.Used[unit] = max(progress.Used[unit], a.followed.Request().Cost[unit])
		}
	}
	return progress
}

// retryAfter reads the wait that a good reply asks for, as a refusal's would be read.
func retryAfter(header http.Header) time.Duration {
	asked := http.Header{"Date": header["Date"], "Retry-After": header["Retry-After"], "Retry-After-Ms": header["Retry-After-Ms"]}
	return upstream.Generic().Read(http.StatusTooManyRequests, asked, nil).Wait
}

func (a *attempt) usageIn(r *reply) price.Usage {
	return readUsage(line.Of(a.limiter).Spec(), a.followed.Request(), a.api.Dialect.Usage, r.body.Short, false).Usage
}

var errNoCancel = failure{"the config does not say how to cancel a job", true}

// Cancel implements remote.Provider.
func (a *attempt) Cancel(ctx context.Context, data json.RawMessage) error {
	if a.job == nil {
		return errNoCancel
	}
	address := cmp.Or(readHandle(data).Cancel, a.filled(a.job.Cancel, a.last, ""))
	if address == "" || a.job.Cancel.IsZero() {
		return errNoCancel
	}
	r, err := a.fetch(ctx, fetch{what: "the job's cancel", method: a.job.Cancel.Method, address: address, toJobHosts: true})
	if err != nil {
		return err
	}
	return a.api.faultOf(r)
}

// Collect implements remote.Provider.
func (a *attempt) Collect(ctx context.Context, data json.RawMessage) error {
	h := readHandle(data)
	if h.Response != nil {
		a.noted = h.Response
		return a.download(ctx, h.Links)
	}
	if a.job != nil && !a.job.Result.IsZero() {
		if err := a.fetchResult(ctx, h); err != nil {
			return err
		}
	}
	if a.save == nil {
		return nil
	}
	return a.saveOutputs(ctx)
}

// fetchResult makes the further call of a job whose last poll does not hold its result.
func (a *attempt) fetchResult(ctx context.Context, h handle) error {
	address := a.filled(a.job.Result, a.last, h.Result)
	if address == "" {
		return lostOutput{&remote.Failure{Code: remote.JobFailed, Message: "job.result cannot be filled in from the job's replies: " + a.quote(a.last)}}
	}
	asFile := a.savesWholeReply()
	r, err := a.fetch(ctx, fetch{what: "the job's result", method: a.job.Result.Method, address: address, toJobHosts: true, toDownloadHosts: true, asFile: asFile})
	if err != nil {
		return inSaving(DownloadFailed, err)
	}
	fault := a.api.faultOf(r)
	switch {
	case fault == nil && asFile:
		a.drafts = append(a.drafts, r.draft)
	case fault == nil:
		a.last = r
		a.followed.SettleLater(a.usageIn(r))
	case r.outcome.Final:
		a.last = r
		return lostOutput{&remote.Failure{Code: remote.JobFailed, Message: "the job's result: " + fault.Error()}}
	default:
		return inSaving(DownloadFailed, fmt.Errorf("the job's result: %w", fault))
	}
	return nil
}

// lostOutput is an error after which only a new call could give the output.
type lostOutput struct{ error }

func (e lostOutput) Unwrap() []error { return []error{e.error, remote.ErrOutputLost} }
