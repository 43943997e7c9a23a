// Package tokenservice fetches credentials: by OAuth's client credentials, or from a service of the user's own.
package tokenservice

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"

	"github.com/sluice/sluice/internal/credential"
)

// maxConnections bounds the fetches that are out at once from one service.
const maxConnections = 256

// newClient returns a client that follows no redirect, which could take a secret elsewhere.
func newClient() *http.Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxConnsPerHost, transport.MaxIdleConnsPerHost = maxConnections, maxConnections/8
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

// unanswered words a fetch that got no reply. The error's own text may hold the URL, and so a key.
func unanswered(err error) *credential.Failure {
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() || errors.Is(err, context.DeadlineExceeded) {
		return &credential.Failure{Reason: fmt.Sprintf("the token service did not answer within %v", credential.FetchTimeout)}
	}
	return &credential.Failure{Reason: "the connection to the token service failed"}
}

// errorCode matches OAuth's codes, such as invalid_client, and no secret.
var errorCode = regexp.MustCompile(`^[a-z]{1,16}(?:_[a-z]{1,16}){1,3}$`)

// badStatus words an answer that is not a success. code is the service's own, if it gave one.
func badStatus(status int, code string) *credential.Failure {
	reason := fmt.Sprintf("the token service answered HTTP %d", status)
	if errorCode.MatchString(code) {
		reason += " (" + code + ")"
	}
	mayPass := status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout
	return &credential.Failure{Reason: reason, Rejected: !mayPass}
}

func unusable(format string, args ...any) *credential.Failure {
	return &credential.Failure{Reason: "the token service's answer " + fmt.Sprintf(format, args...), Rejected: true}
}
