package gateway

import (
	"bytes"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/throttle"
)

// memberParameter pins a request to the member of a pool whose reply gave its address.
const memberParameter = "sluice-member"

// links makes the addresses in a reply lead back through the gateway, where they are under its base URL.
type links struct {
	*proxyRequest
	reply *http.Response
}

// origin is the gateway's, as its client sees it.
func (l links) origin() string {
	if strings.HasPrefix(l.Header.Get("X-Forwarded-Proto"), "https") {
		return "https://" + l.Host
	}
	return "http://" + l.Host
}

// lead returns the address that the client gets in place of the API's. An address inside opens with origin.
func (l links) lead(address, origin string) string {
	to, err := l.reply.Request.URL.Parse(address)
	if err != nil {
		return address
	}
	member := throttle.MemberOf(l.reply.Request.Context())
	path, inside := l.api.PathOf(l.reply.Request.Context(), to)
	switch {
	case !inside && isAbsolute(address):
		return address
	case !inside:
		return to.String()
	case member != "":
		path.RawQuery = strings.TrimPrefix(path.RawQuery+"&"+memberParameter+"="+url.QueryEscape(member), "&")
	}
	return origin + "/proxy/" + l.api.Policy.Name + path.String()
}

func isAbsolute(address string) bool {
	return strings.HasPrefix(address, "https://") || strings.HasPrefix(address, "http://")
}

var linkTarget = regexp.MustCompile(`<[^>]*>`)

func (l links) leadHeader(name, value string) string {
	isLocation := strings.HasSuffix(name, "Location") && (name == "Location" || strings.HasPrefix(value, "/") || isAbsolute(value))
	switch {
	case name == "Link":
		return linkTarget.ReplaceAllStringFunc(value, func(target string) string {
			return "<" + l.lead(target[1:len(target)-1], l.origin()) + ">"
		})
	case isLocation && (l.reply.StatusCode/100 == 3 || !isAbsolute(value)):
		return l.lead(value, "")
	case isAbsolute(value) && !strings.HasSuffix(name, "Allow-Origin"):
		return l.lead(value, l.origin())
	}
	return value
}

// maxLinkedBody is the largest body whose fields are rewritten.
const maxLinkedBody = 4 << 20

// leadFields rewrites the fields of a JSON body in which the API's dialect gives addresses.
func (l links) leadFields() error {
	fields, resp := l.api.AddressFields(l.path.Path), l.reply
	if len(fields) == 0 || resp.StatusCode != http.StatusOK || l.Method == http.MethodHead {
		return nil
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxLinkedBody+1))
	if err != nil {
		return err
	}
	if len(body) <= maxLinkedBody {
		body = l.withFieldsLed(body, fields)
		resp.ContentLength = int64(len(body))
		resp.Header.Set("Content-Length", strconv.Itoa(len(body)))
	}
	httptask.ReadThrough(resp, io.MultiReader(bytes.NewReader(body), resp.Body))
	return nil
}

func (l links) withFieldsLed(body []byte, fields []string) []byte {
	var pairs []string
	for _, field := range fields {
		for _, found := range gjson.GetBytes(body, field).Array() {
			if isAbsolute(found.Str) {
				led, _ := httptask.Line(l.lead(found.Str, l.origin())) // a string cannot fail
				pairs = append(pairs, found.Raw, string(bytes.TrimSpace(led)))
			}
		}
	}
	return []byte(strings.NewReplacer(pairs...).Replace(string(body)))
}
