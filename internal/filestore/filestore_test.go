package filestore_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sluice/sluice/internal/filestore"
)

func TestNamesStayUnderTheirRoot(t *testing.T) {
	for _, c := range []struct {
		target, value string
		count         int
		want          string
	}{
		{"out/{{id}}.png", "heron", 1, "out/heron.png"},
		{"out/{{id}}.png", "heron", 3, "out/heron-1.png"},
		{"out/{{id}}", "v1.2", 2, "out/v1.2-1"},
		{"out", "heron", 1, "out/heron.mp4"},
		{"out/", "heron.mp4", 2, "out/heron-1.mp4"},
		{"out/one.png", "heron", 1, "out/one.png"},
		{"s3://bucket", "heron", 1, "s3://bucket/heron.mp4"},
		{"s3://bucket/v/{{ id }}/a.mp4", "a b", 1, "s3://bucket/v/a b/a.mp4"},
		{"out/{{id}}/a.png", "..", 1, "out/%2E./a.png"},
		{"out/{{id}}.png", "../../etc/x", 1, "out/%2E.%2F..%2Fetc%2Fx.png"},
		{"{{id}}", `/a\b:c` + "\x00", 1, "%2Fa%5Cb%3Ac%00"},
		{"out/{{id}}.png", "größe", 1, "out/größe.png"},
	} {
		target, err := filestore.ParseTarget(c.target)
		if err != nil {
			t.Fatal(err)
		}
		name, err := target.Fill(func(string) filestore.Value { return filestore.Value{Text: c.value} })
		if got := target.Place(target.NameOf(name, 0, c.count, "video/mp4")); err != nil || got != c.want {
			t.Errorf("%s with %q gave %q and %v, want %q", c.target, c.value, got, err, c.want)
		}
	}
}

func TestBadTargetsAndValuesAreRefused(t *testing.T) {
	for _, text := range []string{"", "gs://bucket/a", "s3://{{id}}/a", "out/{{id}}/../../a", "out/{{id.png"} {
		if _, err := filestore.ParseTarget(text); err == nil {
			t.Errorf("the target %q was taken", text)
		}
	}
	target, _ := filestore.ParseTarget("out/{{id}}.png")
	for _, value := range []string{" ", strings.Repeat("a", 300)} {
		if _, err := target.Fill(func(string) filestore.Value { return filestore.Value{Text: value} }); err == nil {
			t.Errorf("the value %.10q was taken", value)
		}
	}
}

func TestAFolderGetsWholeFilesAndKeepsWhatItHas(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	folder := filestore.Folder(dir)
	put := func(name string, content io.Reader, replace bool) error {
		draft, err := filestore.Receive(folder, "key", filestore.Source{Reader: content})
		if err != nil {
			return err
		}
		defer draft.Discard()
		return folder.Put(t.Context(), draft, name, replace)
	}
	if _, err := folder.Draft("key"); err != nil { // as a dead process leaves it
		t.Fatal(err)
	}
	if err := errors.Join(put("a/b.txt", strings.NewReader("first"), false), os.Symlink(outside, filepath.Join(dir, "link"))); err != nil {
		t.Fatal(err)
	}
	if err := put("a/b.txt", strings.NewReader("second"), false); !errors.Is(err, fs.ErrExist) {
		t.Errorf("a name that is taken gave %v", err)
	}
	if put("cut.txt", io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF)), false) == nil {
		t.Error("a source that was cut was taken")
	}
	if put("link/c.txt", strings.NewReader("third"), false) == nil {
		t.Error("a link was followed out of the folder")
	}
	content, _ := os.ReadFile(filepath.Join(dir, "a/b.txt"))
	entries, _ := os.ReadDir(dir)
	if string(content) != "first" || len(entries) != 2 {
		t.Errorf("the file has %q, and the folder %v", content, entries)
	}
}
