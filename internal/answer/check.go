package answer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/tidwall/gjson"
)

// Checks is what an answer must be. The zero value asks only what its request has asked.
type Checks struct {
	schema *jsonschema.Schema
	// Required has the paths at which it must have a value.
	Required []string
}

// Any reports whether there are checks beyond the request's.
func (c *Checks) Any() bool { return c.schema != nil || len(c.Required) > 0 }

// UseSchema takes the text of a JSON Schema and its file's path, from which its references are found. It fetches none.
func (c *Checks) UseSchema(path, text string) error {
	if err := json.Unmarshal([]byte(text), new(json.RawMessage)); err != nil {
		return notJSON(text, err)
	}
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(unwrapped(gjson.Parse(text)).Raw))
	if err != nil {
		return err
	}
	location, err := filepath.Abs(path)
	compiler := jsonschema.NewCompiler()
	if err == nil {
		err = compiler.AddResource(location, document)
	}
	if err == nil {
		c.schema, err = compiler.Compile(location)
	}
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		return fmt.Errorf("it is no JSON Schema: %s", firstFault(invalid.Err))
	}
	return err
}

// unwrapped takes a schema out of the object in which a request gives it. That object, as a schema, would let every answer pass.
func unwrapped(schema gjson.Result) gjson.Result {
	for _, wrapper := range []string{"response_format", "format", "json_schema", "schema"} {
		if inner := schema.Get(wrapper); inner.IsObject() && !schema.Get("properties").Exists() {
			schema = inner
		}
	}
	return schema
}

func notJSON(text string, err error) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + strings.Count(text[:min(int(syntax.Offset), len(text))], "\n")
		return fmt.Errorf("not valid JSON, on line %d: %w", line, err)
	}
	return err
}

// firstFault words the first of the faults that the library has found.
func firstFault(err error) string {
	fault, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err.Error()
	}
	for len(fault.Causes) > 0 {
		fault = fault.Causes[0]
	}
	return fmt.Sprintf("%.300s", strings.TrimPrefix(fault.Error(), "at '': "))
}

// Miss is why an answer is not taken.
type Miss struct {
	Reason string
	// Final is set if another call would end alike.
	Final bool
}

// Judge returns nil for an answer that passes. wantsJSON is set if its request has asked for JSON.
func (c *Checks) Judge(a Answer, wantsJSON bool) *Miss {
	needsJSON := c.schema != nil || wantsJSON && a.isModels
	reason := c.fault(a, needsJSON)
	if a.Cut != "" && (needsJSON || reason != "") {
		return &Miss{fmt.Sprintf("the answer was %s (%s)", a.Cut.Words(), a.Reason), a.Cut == ByTokenCap}
	}
	if reason != "" {
		return &Miss{Reason: reason}
	}
	return nil
}

func (c *Checks) fault(a Answer, needsJSON bool) string {
	if needsJSON {
		text := wholeJSON(a.checked())
		if text == "" {
			return fmt.Sprintf("the answer is not whole JSON: %.100q", a.checked())
		}
		if fault := c.schemaFault(text); fault != "" {
			return "the answer does not fit the schema: " + fault
		}
	}
	for _, path := range c.Required {
		value := a.required(path)
		foundNone := value.Raw == "[]" && strings.Contains(path, "#")
		if value.Type == gjson.Null || value.Type == gjson.String && strings.TrimSpace(value.Str) == "" || foundNone {
			return "the answer has no value at " + path
		}
	}
	return ""
}

func (c *Checks) schemaFault(text string) string {
	if c.schema == nil {
		return ""
	}
	if key, found := repeatedKey(text); found {
		return fmt.Sprintf("it has the key %.80q twice", key)
	}
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	if err == nil {
		err = c.schema.Validate(value)
	}
	if err != nil {
		return firstFault(err)
	}
	return ""
}

// formatFields is where the providers' requests name the form of their answers.
var formatFields = []string{
	"response_format.type", "text.format.type", "output_format.type", "output_config.format.type",
	"generationConfig.responseMimeType", "generationConfig.response_mime_type", "generation_config.response_mime_type", "generation_config.responseMimeType",
}

// IsAskedInJSON reports whether a request's body asks for an answer in JSON.
func IsAskedInJSON(body []byte) bool {
	if !bytes.Contains(body, []byte("json")) {
		return false
	}
	for _, format := range gjson.GetManyBytes(body, formatFields...) {
		if format.Str == "json_object" || format.Str == "json_schema" || format.Str == "application/json" {
			return true
		}
	}
	return false
}
