package batchapi

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/httptask"
)

// route finds the first of some endpoints that a request's whole path ends in.
func (c *client) route(p httptask.Payload, model string, endpoints []string) (Target, error) {
	path, err := httptask.ParsePath(p.URL)
	if err != nil {
		return Target{}, err
	}
	isJSON := gjson.ParseBytes(p.Body).IsObject() && p.Headers["Content-Type"] != httptask.MultipartType
	for _, endpoint := range endpoints {
		root, found := strings.CutSuffix(c.api.Address(path).Path, endpoint)
		if found && isJSON && p.HTTPMethod() == http.MethodPost {
			return Target{Root: root, Endpoint: endpoint, Model: model, Headers: p.Headers}, nil
		}
	}
	return Target{}, fmt.Errorf("the batch API takes only a POST of JSON to %s, and not %s %.100q", strings.Join(endpoints, ", "), p.HTTPMethod(), path.Path)
}

// streamFields ask for a stream, which a batch API refuses. The answer is the same without them.
var streamFields = []string{"stream", "stream_options"}

// bodyFor returns a body on one line, without the request for a stream. With a model, it names that and no other.
func bodyFor(body []byte, model string) []byte {
	var fields []string
	if model != "" {
		fields = append(fields, `"model":`+httptask.Quoted(model))
	}
	gjson.ParseBytes(body).ForEach(func(name, value gjson.Result) bool {
		if !slices.Contains(streamFields, name.Str) && (model == "" || name.Str != "model") {
			fields = append(fields, name.Raw+":"+value.Raw)
		}
		return true
	})
	var line bytes.Buffer
	_ = json.Compact(&line, []byte("{"+strings.Join(fields, ",")+"}")) // the body has been read as JSON
	return line.Bytes()
}
