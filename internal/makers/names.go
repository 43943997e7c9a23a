package makers

import (
	"bytes"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// This file knows where requests and replies name stored things.

const maxIDBytes = 200

// idOf returns the ID in a text, which may be a name such as "files/ID" or a whole address.
func idOf(text string) (id string, ok bool) {
	id, _, _ = strings.Cut(path.Base(text), ":")
	return id, len(id) > 1 && len(id) <= maxIDBytes
}

// notAnID matches the segments of a path that are plain words or versions.
var notAnID = regexp.MustCompile(`^(?:[a-z]{0,11}|v\d[a-z0-9.]*)$`)

// requestFields are the fields that name stored things, at any depth of a request. The first that is known decides.
var requestFields = []string{
	"previous_response_id", "conversation", "conversation_id", "thread_id", "assistant_id", "container", "cachedContent", "cached_content",
	"input_file_id", "training_file", "file_id", "file_ids", "vector_store_ids", "fileUri", "file_uri",
}

// namedIn lists the IDs that a request's path and JSON body may name.
func namedIn(urlPath string, body []byte) (ids []string) {
	urlPath, _, _ = strings.Cut(urlPath, "?")
	segments := strings.Split(urlPath, "/")
	for i, segment := range segments {
		isModel := i > 0 && (segments[i-1] == "models" || segments[i-1] == "deployments")
		if id, ok := idOf(segment); ok && !isModel && !notAnID.MatchString(id) {
			ids = append(ids, id)
		}
	}
	for _, field := range requestFields {
		// Within a string, the quotes would be escaped.
		name := []byte(`"` + field + `"`)
		for _, rest, found := bytes.Cut(body, name); found && len(ids) < maxIDs; _, rest, found = bytes.Cut(rest, name) {
			if value, isField := bytes.CutPrefix(bytes.TrimLeft(rest, " \t\r\n"), []byte(":")); isField {
				ids = append(ids, firstID(value)...)
			}
		}
	}
	return ids
}

// firstID reads the ID that opens some JSON: as a string, as an object's "id", or first in a list.
func firstID(text []byte) []string {
	value := gjson.ParseBytes(text[:min(len(text), 4*maxIDBytes)])
	for _, candidate := range []gjson.Result{value, value.Get("id"), value.Get("0")} {
		if id, ok := idOf(candidate.Str); ok {
			return []string{id}
		}
	}
	return nil
}

// storesNothing matches the routes whose replies have an ID that nothing can name later.
var storesNothing = regexp.MustCompile(`(?:/completions|/v1/messages|/embeddings|/moderations|/count_tokens|[gG]enerateContent|:countTokens|[eE]mbedContents?)$`)

// The fields in which a reply gives the things that it has made. A poll shows only the files of a job that has ended.
var (
	polledFields = []string{"output_file_id", "error_file_id"}
	madeFields   = slices.Concat([]string{"id", "response.id", "conversation.id", "response.conversation.id", "thread_id"}, polledFields)
	nameFields   = []string{"name", "file.name"}
)

// madeIn lists the IDs in the start of a reply's JSON.
func madeIn(start []byte, isPoll bool) (ids []string) {
	fields := slices.Concat(madeFields, nameFields)
	if isPoll {
		fields = polledFields
	}
	for _, field := range fields {
		text := gjson.GetBytes(start, field).Str
		if id, ok := idOf(text); ok && (!slices.Contains(nameFields, field) || strings.Contains(text, "/")) {
			ids = append(ids, id)
		}
	}
	return ids
}
