package tokenservice

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/internal/credential"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/secret"
)

const (
	maxAnswerBytes = 64 << 10
	maxLife        = 365 * 24 * time.Hour
)

// Lookup is a service of the user's that has each tenant's credentials for an API.
type Lookup struct {
	API     string
	URL     *url.URL
	Headers http.Header
	// NeedsBaseURL is set if the API has none of its own.
	NeedsBaseURL bool
}

// Source returns what keeps the service's answers.
func (l Lookup) Source() *credential.Source {
	client := newClient()
	return credential.NewSource(fmt.Sprint(l), true, func(ctx context.Context, tenant string, refresh bool) (*credential.Credential, error) {
		resp, err := client.Do(l.request(tenant, refresh).WithContext(ctx))
		if err != nil {
			return nil, unanswered(err)
		}
		defer func() { _ = resp.Body.Close() }()
		body, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswerBytes+1))
		switch {
		case err != nil:
			return nil, unanswered(err)
		case resp.StatusCode == http.StatusNotFound && tenant == "":
			return nil, fmt.Errorf("%w: the call names none, and the token service has no credentials for that", limit.ErrUnknownTenant)
		case resp.StatusCode == http.StatusNotFound:
			return nil, fmt.Errorf("%w %.100q: the token service has no credentials for it", limit.ErrUnknownTenant, tenant)
		case resp.StatusCode != http.StatusOK:
			var refusal struct{ Error string }
			_ = json.Unmarshal(body, &refusal) // it need not be JSON
			return nil, badStatus(resp.StatusCode, refusal.Error)
		case len(body) > maxAnswerBytes:
			return nil, unusable("is larger than 64 KiB")
		}
		return l.read(body)
	})
}

func (l Lookup) request(tenant string, refresh bool) *http.Request {
	u := *l.URL
	u.RawQuery = strings.TrimPrefix(u.RawQuery+"&api="+url.QueryEscape(l.API)+"&tenant="+url.QueryEscape(tenant), "&")
	if refresh {
		u.RawQuery += "&refresh=1"
	}
	header := http.Header{"Accept": {"application/json"}, "User-Agent": {"sluice"}}
	maps.Copy(header, l.Headers)
	return &http.Request{Method: http.MethodGet, URL: &u, Header: header, Host: header.Get("Host")}
}

// read takes an answer. Its errors quote nothing of it.
func (l Lookup) read(body []byte) (*credential.Credential, error) {
	var answer struct {
		Headers   map[string]string `json:"headers"`
		BaseURL   string            `json:"base_url"`
		ExpiresIn json.Number       `json:"expires_in"`
	}
	if json.Unmarshal(body, &answer) != nil || answer.Headers == nil {
		return nil, unusable(`is not JSON like {"headers": {"Authorization": "…"}, "expires_in": 3600}`)
	}
	c := &credential.Credential{Header: http.Header{}}
	for _, name := range slices.Sorted(maps.Keys(answer.Headers)) {
		value := strings.TrimSpace(answer.Headers[name])
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) || len(value) > credential.MaxValueBytes {
			return nil, unusable("has a header that is not valid, or is over 16 KiB")
		}
		c.Header.Set(name, value)
		if !secret.IsPublic(name) {
			c.Secrets = append(c.Secrets, value)
		}
	}
	if seconds, err := answer.ExpiresIn.Float64(); err == nil {
		c.Lasts = time.Duration(min(max(seconds, 1), maxLife.Seconds()) * float64(time.Second))
	}
	if answer.BaseURL == "" && l.NeedsBaseURL {
		return nil, unusable("has no base_url, and neither has the config")
	}
	if answer.BaseURL == "" {
		return c, nil
	}
	var err error
	if c.BaseURL, err = ParseURL(answer.BaseURL); err != nil {
		return nil, unusable("has a base_url that %v", err)
	}
	return c, nil
}

// ParseURL reads the URL of an API or a token service. Its errors do not quote it, since it may hold a key.
func ParseURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return nil, errors.New("must be a URL that begins with https:// or http://")
	case u.User != nil:
		return nil, errors.New("must not hold a user or password: send credentials in headers")
	}
	return u, nil
}
