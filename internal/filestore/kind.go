package filestore

import (
	"cmp"
	"mime"
	"net/http"
	"path"
	"slices"
	"strings"
)

// kinds has the usual extension of each type that generation APIs take or give. A system's own table
// may lack these, and often lists a rare extension first. The first entry for an extension names its type.
var kinds = [][2]string{
	{"image/png", ".png"}, {"image/jpeg", ".jpg"}, {"image/jpeg", ".jpeg"}, {"image/webp", ".webp"}, {"image/gif", ".gif"}, {"image/svg+xml", ".svg"},
	{"video/mp4", ".mp4"}, {"video/webm", ".webm"}, {"video/quicktime", ".mov"},
	{"audio/mpeg", ".mp3"}, {"audio/wav", ".wav"}, {"audio/wave", ".wav"}, {"audio/x-wav", ".wav"}, {"audio/mp4", ".m4a"},
	{"audio/ogg", ".ogg"}, {"application/ogg", ".ogg"}, {"audio/opus", ".opus"}, {"audio/flac", ".flac"}, {"audio/aac", ".aac"},
	{"application/json", ".json"}, {"application/pdf", ".pdf"}, {"application/zip", ".zip"},
	{"text/plain", ".txt"}, {"text/csv", ".csv"}, {"text/html", ".html"}, {"text/vtt", ".vtt"}, {"model/gltf-binary", ".glb"},
}

const unknownType = "application/octet-stream"

func extensionOf(contentType string) string {
	if i := slices.IndexFunc(kinds, func(kind [2]string) bool { return kind[0] == contentType }); i >= 0 {
		return kinds[i][1]
	}
	return ".bin"
}

// TypeByName returns the type that a file's extension stands for.
func TypeByName(name string) string {
	ending := strings.ToLower(path.Ext(name))
	if i := slices.IndexFunc(kinds, func(kind [2]string) bool { return kind[1] == ending }); i >= 0 {
		return kinds[i][0]
	}
	return cmp.Or(bareType(mime.TypeByExtension(ending)), unknownType)
}

func bareType(contentType string) string {
	kind, _, _ := mime.ParseMediaType(contentType) // a type that does not parse says nothing
	return kind
}

// typeOf returns the type that a source has declared, unless that says nothing, and else what the first bytes or the name show.
func typeOf(source Source, start []byte) string {
	for _, kind := range []string{source.Type, http.DetectContentType(start)} {
		if kind = bareType(kind); kind != "" && !strings.HasSuffix(kind, "/octet-stream") {
			return kind
		}
	}
	return TypeByName(source.Name)
}
