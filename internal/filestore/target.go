// Package filestore writes the files that tasks make to a folder or a bucket: whole or not at all, and never over another's.
package filestore

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/placeholder"
)

const bucketScheme = "s3://"

// The longest name of a file or a folder, and the longest key in a bucket. Both leave room for a number and an extension.
const maxSegmentBytes, maxNameBytes = 240, 1000

// Target says where files go. A {{field}} in it stands for a value of each task's.
type Target struct {
	// Bucket is empty for a local folder. Root is that folder, or the start of every key in the bucket.
	Bucket, Root string
	// texts has one more entry than fields: they alternate, and give a name under the root.
	texts, fields []string
	// isFolder is set if the target names no file, so that a file's type gives its extension.
	isFolder bool
}

var (
	bucketName  = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$`)
	otherScheme = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+]+://`)
	extension   = regexp.MustCompile(`[^/.]\.[A-Za-z][A-Za-z0-9]{0,4}$`)
)

// DefaultField names the files in a target that is only a folder.
const DefaultField = "custom_id"

// ParseTarget reads a path, or an address such as s3://bucket/key.
func ParseTarget(text string) (t Target, err error) {
	rest, inBucket := strings.CutPrefix(filepath.ToSlash(text), bucketScheme)
	switch {
	case inBucket:
		t.Bucket, rest, _ = strings.Cut(rest, "/")
		if !bucketName.MatchString(t.Bucket) {
			return t, fmt.Errorf("%.70q is not the name of a bucket", t.Bucket)
		}
	case text == "" || otherScheme.MatchString(text):
		return t, errors.New("must be a path, or an address such as s3://bucket/videos/{{custom_id}}.mp4")
	}
	texts, fields := placeholder.Split(rest)
	if strings.Contains(strings.Join(texts, ""), "{{") {
		return t, errors.New("has a {{ that names nothing; write one as in videos/{{custom_id}}.mp4")
	}
	t.isFolder = strings.HasSuffix(rest, "/") || len(fields) == 0 && !extension.MatchString(rest)
	if t.isFolder {
		rest = path.Join(rest, "{{"+DefaultField+"}}")
	}
	fixed, _, _ := strings.Cut(rest, "{{")
	t.Root = fixed[:strings.LastIndexByte(fixed, '/')+1]
	name := rest[len(t.Root):]
	if slices.Contains(strings.Split(name, "/"), "..") {
		return t, errors.New(`cannot have ".." after a {{field}}`)
	}
	t.texts, t.fields = placeholder.Split(name)
	return t, nil
}

// Fields lists the fields that the target names.
func (t Target) Fields() []string { return t.fields }

// Value is a field's text. IsPath is set if its slashes are those of folders, and not the user's text.
type Value struct {
	Text   string
	IsPath bool
}

// Fill returns a task's name under the root. No value can lead out of the root, or make a hidden file.
func (t Target) Fill(value func(field string) Value) (string, error) {
	name := t.texts[0]
	for i, field := range t.fields {
		v := value(field)
		parts := []string{strings.TrimSpace(v.Text)}
		if parts[0] == "" {
			return "", fmt.Errorf("%s is empty, and the file's name needs it", field)
		}
		if v.IsPath {
			parts = strings.Split(v.Text, "/")
		}
		for k := range parts {
			parts[k] = escape(parts[k])
		}
		name += strings.Join(parts, "/") + t.texts[i+1]
	}
	isLong := func(segment string) bool { return len(segment) > maxSegmentBytes }
	if len(t.Root)+len(name) > maxNameBytes || slices.ContainsFunc(strings.Split(name, "/"), isLong) {
		return "", fmt.Errorf("the file's name, which begins %.40q, is too long: the most is %d bytes", name, maxSegmentBytes)
	}
	return name, nil
}

// escape writes as %XX what some file system would not take as part of one plain name.
func escape(text string) string {
	var escaped strings.Builder
	for i, r := range text {
		if r < ' ' || r == 0x7f || r == utf8.RuneError || strings.ContainsRune(`/\<>:"|?*`, r) || r == '.' && i == 0 {
			fmt.Fprintf(&escaped, "%%%02X", text[i])
		} else {
			escaped.WriteRune(r)
		}
	}
	return escaped.String()
}

// NameOf returns the name of one of a task's files, counted from 0. Several are numbered from 1, before their extension.
func (t Target) NameOf(filled string, index, count int, contentType string) string {
	stem, ending := filled, ""
	if t.isFolder {
		ending = extensionOf(contentType)
		stem = strings.TrimSuffix(filled, ending)
	} else if extension.MatchString(filled) {
		ending = path.Ext(filled)
		stem = strings.TrimSuffix(filled, ending)
	}
	if count > 1 {
		stem += fmt.Sprint("-", index+1)
	}
	return stem + ending
}

// KnowsNames reports whether a lone file's name is known before its type is.
func (t Target) KnowsNames() bool { return !t.isFolder }

// Place is the path or the address of a name under the root.
func (t Target) Place(name string) string {
	if t.Bucket != "" {
		return bucketScheme + t.Bucket + "/" + t.Root + name
	}
	return filepath.Join(t.Root, filepath.FromSlash(name))
}
