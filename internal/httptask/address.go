package httptask

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/placeholder"
)

// This file works out where the calls go that follow a submit. An address is stored as text: a path
// under the base URL, which begins with a slash, or else a whole URL. It holds none of the API's secrets.

// Call is a method and an address in which {{field}} stands for a field of a reply, and {{header.Name}} for a header.
type Call struct {
	Method string
	// texts has one more entry than fields: they alternate.
	texts, fields []string
}

var wholeURL = regexp.MustCompile(`(?i)^https?://`)

// ParseCall reads an address that may follow a method.
func ParseCall(text, usualMethod string) (Call, error) {
	c := Call{Method: usualMethod}
	text = strings.TrimSpace(text)
	if method, rest, found := strings.Cut(text, " "); found && !strings.ContainsAny(method, "/{") {
		c.Method, text = strings.ToUpper(method), strings.TrimSpace(rest)
	}
	c.texts, c.fields = placeholder.Split(text)
	sample := strings.Join(c.texts, "x")
	if len(c.fields) == 0 || strings.Contains(sample, "{{") {
		return c, errors.New("must name a field of the submit's reply, as in /v1/jobs/{{id}} or {{header.Location}}")
	}
	if wholeURL.MatchString(sample) {
		sample = "/"
	}
	return c, Payload{Method: c.Method, URL: sample}.Check()
}

// IsZero reports whether there is no such call.
func (c Call) IsZero() bool { return c.Method == "" }

// fill returns the call's address, by a reply. A field that opens the address is taken as it is. Any other keeps only its slashes.
func (a *API) fill(c Call, r *reply) (string, error) {
	text := c.texts[0]
	for i, field := range c.fields {
		value := gjson.GetBytes(r.body.Short, field).String()
		if name, isHeader := strings.CutPrefix(field, "header."); isHeader {
			value = cmp.Or(r.Header.Get(name), value)
		}
		switch {
		case value == "":
			return "", fmt.Errorf("the reply has no %s", field)
		case strings.Contains(text, "?"):
			value = url.QueryEscape(value)
		case text != "":
			value = strings.ReplaceAll(url.PathEscape(value), "%2F", "/")
		}
		text += value + c.texts[i+1]
	}
	if c.texts[0] == "" && strings.HasPrefix(text, "/") {
		// A reply's own path starts from the host, unless the provider has left out the base URL's.
		if address, err := a.addressIn(r.Response, text); err == nil && isUnderBase(address) {
			return address, nil
		}
	}
	if wholeURL.MatchString(text) {
		return a.addressIn(r.Response, text)
	}
	path, err := ParsePath("/" + strings.TrimPrefix(text, "/"))
	if err != nil {
		return "", err
	}
	return a.withoutKeys(r.Request.Context(), path)
}

// addressIn returns the address of a link in a reply.
func (a *API) addressIn(resp *http.Response, link string) (string, error) {
	to, err := resp.Request.URL.Parse(link)
	if err != nil || to.Scheme != "http" && to.Scheme != "https" || to.User != nil {
		return "", errors.New("the reply has a link that is no plain http or https URL")
	}
	ctx := resp.Request.Context()
	if path, under := a.Endpoints.For(ctx).pathOf(to, a.Endpoints.keysFor(ctx)); under {
		to = path
		to.Path = cmp.Or(to.Path, "/")
	}
	return a.withoutKeys(ctx, to)
}

// withoutKeys leaves out of an address's query the call's own credentials, which a call to the API gets anew.
func (a *API) withoutKeys(ctx context.Context, u *url.URL) (string, error) {
	redact := a.Endpoints.keysFor(ctx).RedactText
	u.RawQuery = strings.Join(slices.DeleteFunc(strings.Split(u.RawQuery, "&"), func(pair string) bool { return redact(pair) != pair }), "&")
	u.RawQuery = unsafeInQuery.ReplaceAllStringFunc(u.RawQuery, url.PathEscape)
	if address := u.String(); redact(address) == address {
		return address, nil
	}
	return "", errors.New("the reply has a link with the API's key in its path, which cannot be stored")
}

func isUnderBase(address string) bool { return strings.HasPrefix(address, "/") }

// Hosts is a list of hosts, each on any port. "*.example.com" stands for every name under example.com.
type Hosts []string

var hostPattern = regexp.MustCompile(`^(?:(?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*)$`)

// ParseHost checks one entry of Hosts.
func ParseHost(text string) (string, error) {
	host := strings.Trim(strings.ToLower(text), "[]")
	if !hostPattern.MatchString(host) {
		return "", fmt.Errorf(`must be a host with no scheme, port or path, such as cdn.example.com or "*.example.com", not %.60q`, text)
	}
	return host, nil
}

func (h Hosts) has(u *url.URL) bool {
	host := strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
	return slices.ContainsFunc(h, func(pattern string) bool {
		domain, isWild := strings.CutPrefix(pattern, "*")
		return host == pattern || isWild && strings.HasSuffix(host, domain)
	})
}

// hostError is for an address that the config does not allow. No retry mends it, but a change of the config does.
func hostError(what string, u *url.URL, key string) error {
	return failure{fmt.Sprintf("%s is at %s://%s, outside base_url; to allow it, add %s to %s", what, u.Scheme, u.Host, u.Hostname(), key), true}
}
