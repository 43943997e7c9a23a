package httptask

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// maxFormDepth is how deep a form's fields may nest. What is deeper goes as JSON text.
const maxFormDepth = 16

func isForm(header http.Header) bool {
	return strings.HasPrefix(strings.ToLower(header.Get("Content-Type")), "application/x-www-form-urlencoded")
}

// encodeForm writes a JSON body as a form. A string is one already. An object's
// nested fields are named as Stripe and Rails read them: items[0][price].
func encodeForm(body []byte) string {
	root := gjson.ParseBytes(body)
	if root.Type != gjson.JSON {
		return root.String()
	}
	return strings.Join(formFields(nil, "", root, 0), "&")
}

// fieldText keeps a number as it was written.
func fieldText(value gjson.Result) string {
	if value.Type == gjson.Number {
		return value.Raw
	}
	return value.String()
}

func formFields(fields []string, name string, value gjson.Result, depth int) []string {
	if value.Type != gjson.JSON || depth == maxFormDepth {
		return append(fields, url.QueryEscape(name)+"="+url.QueryEscape(fieldText(value)))
	}
	index := 0
	value.ForEach(func(key, item gjson.Result) bool {
		part := key.Str
		if value.IsArray() {
			part, index = strconv.Itoa(index), index+1
		}
		if depth > 0 {
			part = name + "[" + part + "]"
		}
		fields = formFields(fields, part, item, depth+1)
		return true
	})
	return fields
}
