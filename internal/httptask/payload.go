// Package httptask is the built-in task "http:<api>": one HTTP call to a
// configured API, paced by its policy.
package httptask

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/price"
	"github.com/sluice/sluice/internal/secret"
)

// TypePrefix opens the task type, and the API's name follows.
const TypePrefix = "http:"

// Payload is a line of OpenAI's batch format, with Sluice's optional fields.
type Payload struct {
	CustomID string            `json:"custom_id,omitempty"`
	Method   string            `json:"method,omitempty"`
	URL      string            `json:"url"`
	Tenant   string            `json:"tenant,omitempty"`
	Priority int               `json:"priority,omitempty"`
	Affinity string            `json:"affinity,omitempty"`
	Member   string            `json:"member,omitempty"`
	Cost     price.Amounts     `json:"cost,omitempty"`
	Headers  map[string]string `json:"headers,omitempty"`
	Body     json.RawMessage   `json:"body,omitempty"`
}

// Parse reads and checks a payload.
func Parse(data []byte) (Payload, error) {
	var p Payload
	if err := json.Unmarshal(data, &p); err != nil {
		return p, Explain(err)
	}
	return p, p.Check()
}

// ParseStrictly is Parse that also refuses a field which a payload does not have.
func ParseStrictly(data []byte) (Payload, error) {
	p, err := Parse(data)
	strict := json.NewDecoder(bytes.NewReader(data))
	strict.DisallowUnknownFields()
	if fault := strict.Decode(new(Payload)); fault != nil && strings.HasPrefix(fault.Error(), "json: unknown field") {
		return p, fmt.Errorf("%.100s; a task has custom_id, method, url, body, headers, tenant, priority, cost, affinity and member", strings.TrimPrefix(fault.Error(), "json: "))
	}
	return p, err
}

// Explain words a decoding error for someone who writes no Go.
func Explain(err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return errors.New("not a JSON object")
		}
		wanted := map[string]string{"int": "whole number", "float64": "number", "map": "JSON object"}[wrong.Type.Kind().String()]
		return fmt.Errorf("%s must be a %s, not this %s", strings.TrimPrefix(wrong.Field, "Payload."), cmp.Or(wanted, "string"), wrong.Value)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("not valid JSON at byte %d: %w", syntax.Offset, err)
	}
	return err
}

// Encode writes the payload with its body exactly as it was given.
func (p Payload) Encode() []byte {
	body := p.Body
	p.Body = nil
	data, _ := json.Marshal(p) // strings and integers cannot fail
	if len(body) == 0 {
		return data
	}
	return slices.Concat(data[:len(data)-1], []byte(`,"body":`), body, []byte("}"))
}

func (p Payload) hasBody() bool { return len(p.Body) > 0 && !bytes.Equal(p.Body, []byte("null")) }

// HTTPMethod is the method with which the payload is sent.
func (p Payload) HTTPMethod() string {
	if p.Method == "" && !p.hasBody() {
		return http.MethodGet
	}
	return cmp.Or(strings.ToUpper(p.Method), http.MethodPost)
}

// Reserved headers could send the call elsewhere, or belong to the connection.
var Reserved = []string{
	"Host", "Forwarded", "X-Forwarded-Host", "X-Original-Url", "X-Rewrite-Url",
	"Connection", "Upgrade", "Content-Length", "Transfer-Encoding", "Accept-Encoding",
}

// Check refuses a payload that could not be sent, or would leave the base URL.
func (p Payload) Check() error {
	if !slices.Contains([]string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}, p.HTTPMethod()) {
		return fmt.Errorf("method %.20q is not GET, HEAD, POST, PUT, PATCH, DELETE or OPTIONS", p.Method)
	}
	if _, err := ParsePath(p.URL); err != nil {
		return err
	}
	for name, value := range p.Headers {
		switch {
		case !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value):
			return fmt.Errorf("headers: %.40q is not a valid header", name)
		case secret.IsCredential(name):
			return fmt.Errorf("headers: %s is a credential, which belongs in the worker's config", name)
		case slices.Contains(Reserved, http.CanonicalHeaderKey(name)):
			return fmt.Errorf("headers: a task cannot set %s", name)
		}
	}
	if _, given := p.Cost[limit.UnitSpend]; given {
		return errors.New("cost: what a call costs in money comes from the prices in the worker's config")
	}
	return limit.Request{Cost: p.Cost.RoundedUp(), Priority: p.Priority}.Validate()
}

// ParsePath reads a task's url, which is a path under the base URL.
func ParsePath(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case text == "":
		return nil, errors.New("url is missing: give a path such as /v1/chat/completions")
	case err != nil:
		return nil, fmt.Errorf("url: %w", errors.Unwrap(err))
	case u.Scheme != "" || u.Host != "" || u.User != nil || strings.HasPrefix(text, "//"):
		return nil, errors.New("url must be a path under base_url, with no scheme or host")
	case climbs(u.Path):
		return nil, errors.New(`url must stay under base_url: it cannot contain ".."`)
	}
	return u, nil
}

// climbs reports whether any server could read ".." in a decoded path.
func climbs(path string) bool {
	for range 3 {
		for segment := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '/' || r == '\\' || r == ';' }) {
			if strings.TrimSpace(segment) == ".." {
				return true
			}
		}
		path, _ = url.PathUnescape(path) // a path that does not decode further becomes empty
	}
	return false
}
