// Package form reads the small fields of a form, by which a call names its model and its units.
package form

import (
	"encoding/json"
	"io"
	"mime"
	"mime/multipart"
	"net/url"
	"strconv"

	"github.com/sluice/sluice/internal/prompt"
)

// Opaque is the JSON that stands for a body which cannot be read. Such a body names no model, and is not free.
const Opaque = "{}"

const (
	multipartType = "multipart/form-data"
	encodedType   = "application/x-www-form-urlencoded"
	// A field of over maxFieldBytes counts as a file. Of a form that is not multipart, maxEncodedBytes are read.
	maxFieldBytes   = 128 << 10
	maxEncodedBytes = 1 << 20
	// Once the fields that are kept have maxKeptBytes, only those of up to shortFieldBytes are, up to maxFields in all.
	maxKeptBytes    = 1 << 20
	shortFieldBytes = 256
	maxFields       = 10_000
)

// Is reports whether a content type is that of a form.
func Is(contentType string) bool {
	kind, _, _ := mime.ParseMediaType(contentType) // a type that does not parse is no form
	return kind == multipartType || kind == encodedType
}

// Fields returns a form's fields as a JSON object of strings, with the number of its files under prompt.Files.
// It holds no file in memory. Of a form that is cut short or malformed, it returns the fields before the fault.
func Fields(contentType string, body io.Reader) []byte {
	var fields map[string]string
	if kind, parameters, _ := mime.ParseMediaType(contentType); kind == multipartType {
		fields = readParts(multipart.NewReader(body, parameters["boundary"]))
	} else {
		fields = readEncoded(body)
	}
	described, _ := json.Marshal(fields) // strings cannot fail
	return described
}

func readEncoded(body io.Reader) map[string]string {
	text, _ := io.ReadAll(io.LimitReader(body, maxEncodedBytes))
	values, _ := url.ParseQuery(string(text))
	fields := map[string]string{}
	for name, all := range values {
		fields[name] = all[len(all)-1]
	}
	return fields
}

func readParts(parts *multipart.Reader) map[string]string {
	fields, files, kept := map[string]string{}, 0, 0
	for part, err := parts.NextPart(); err == nil; part, err = parts.NextPart() {
		if part.FileName() != "" {
			files++
			continue
		}
		name := part.FormName()
		value, err := io.ReadAll(io.LimitReader(part, maxFieldBytes+1))
		size := len(name) + len(value)
		switch {
		case err != nil:
		case len(value) > maxFieldBytes:
			files++
		case len(fields) < maxFields && (kept < maxKeptBytes || size <= shortFieldBytes):
			fields[name], kept = string(value), kept+size
		}
	}
	fields[prompt.Files] = strconv.Itoa(files)
	return fields
}
