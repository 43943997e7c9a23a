//go:build unix

package integration

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// desk is a folder in which worker batch runs, against an API that answers with what it was sent.
type desk struct {
	*testing.T
	dir   string
	calls atomic.Int64
}

func newDesk(t *testing.T, files map[string]string) *desk {
	t.Parallel()
	d := &desk{T: t, dir: t.TempDir()}
	api := httptest.NewServer(http.HandlerFunc(d.echo))
	t.Cleanup(api.Close)
	// A form must keep its own type, whatever the config's is.
	d.write("sluice.yaml", fmt.Sprintf("apis: {api: {base_url: %q, headers: {Content-Type: application/json}}}", api.URL))
	for name, content := range files {
		d.write(name, content)
	}
	return d
}

func (d *desk) echo(w http.ResponseWriter, r *http.Request) {
	d.calls.Add(1)
	if r.URL.Path == "/look" {
		var body struct{ Image string }
		_ = json.NewDecoder(r.Body).Decode(&body)
		content, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(body.Image, "data:image/png;base64,"))
		_, _ = w.Write(content)
		return
	}
	file, header, err := r.FormFile("file")
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	content, _ := io.ReadAll(file)
	_, _ = fmt.Fprintf(w, `{"text":"%s %s %s %s"}`, strings.Join(r.MultipartForm.Value["hint"], "+"), header.Filename, header.Header.Get("Content-Type"), content)
}

func (d *desk) write(name, content string) {
	path := filepath.Join(d.dir, name)
	rig.Must(d, os.MkdirAll(filepath.Dir(path), 0o700))
	rig.Must(d, os.WriteFile(path, []byte(content), 0o600))
}

func (d *desk) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(d.dir, name))
	return string(content)
}

// batch runs worker batch, and checks what it prints and how many calls there have been in all.
func (d *desk) batch(want string, calls int64, args ...string) {
	d.Helper()
	d.run(want, "worker", append([]string{"batch"}, args...)...)
	if d.calls.Load() != calls {
		d.Errorf("there have been %d calls, want %d", d.calls.Load(), calls)
	}
}

func (d *desk) run(want, command string, args ...string) {
	d.Helper()
	cmd := rig.Command(command, append(args, "--config", "sluice.yaml", "--api", "api", "--out", "out.jsonl")...)
	cmd.Dir = d.dir
	p := rig.Start(d, cmd)
	p.Wait()
	contains(d.T, p.Output(), want)
}

func TestAFolderIsUploadedAndResumes(t *testing.T) {
	d := newDesk(t, map[string]string{"b.mp3": "bee", "2026/a ä.wav": "ay", ".DS_Store": "x", ".git/config": "x", "Thumbs.db": "x"})
	args := []string{
		".", "--url", "/listen", "--form", "hint=@@en", "--form", "hint={{name}}", "--form", "file=@{{path}}",
		"--table", "table.csv", "--extract", "text=text", "--save", "texts/{{path}}.json",
	}
	d.batch("2 of 2 rows succeeded", 2, args...)
	contains(t, d.read("table.csv"), "path,name,text,file,size,type,error\r\n2026/a ä.wav,a ä.wav,")
	contains(t, d.read("texts/2026/a ä.wav.json"), `"@en+a ä.wav a ä.wav audio/wav ay"`)
	d.write("a.mp3", "new")
	d.batch("3 of 3 rows succeeded", 3, args...)
	d.write("b.mp3", "BEE")
	d.batch(`answers "b.mp3", but that row has changed since`, 3, args...)
}

func TestACellNamesOnlyFilesUnderTheInputsFolder(t *testing.T) {
	large := strings.Repeat("a picture ", 50_000)
	d := newDesk(t, map[string]string{"in/pics/a.png": large, "in/.env": "secret", "private.png": "secret"})
	rig.Must(t, os.Rename(filepath.Join(d.dir, "sluice.yaml"), filepath.Join(d.dir, "in/config.yaml")))
	for link, target := range map[string]string{"sluice.yaml": "in/config.yaml", "in/out.png": "../private.png", "in/env.png": ".env"} {
		rig.Must(t, os.Symlink(target, filepath.Join(d.dir, link)))
	}
	faults := map[string]string{
		"../private.png": "outside the input's folder", filepath.Join(d.dir, "private.png"): "outside the input's folder", "out.png": "outside the input's folder",
		".env": "hidden file", "env.png": "hidden file", "config.yaml": "is the config", "pics": "not a regular file", "absent.png": "no file",
	}
	sheet := "custom_id,image\nrelative, pics/a.png\nabsolute," + filepath.Join(d.dir, "in/pics/a.png") + "\n"
	for name := range faults {
		sheet += name + "," + name + "\n"
	}
	d.write("in/rows.csv", sheet)
	d.batch("2 of 10 rows succeeded", 2, "in/rows.csv", "--url", "/look", "--template", `{"image": "data:image/png;base64,{{base64 image}}"}`, "--save", "seen/")
	for line := range strings.Lines(d.read("out.jsonl")) {
		var result struct {
			CustomID string `json:"custom_id"`
		}
		rig.Must(t, json.Unmarshal([]byte(line), &result))
		contains(t, line, faults[result.CustomID])
	}
	if d.read("seen/relative.txt") != large || d.read("seen/absolute.txt") != large {
		t.Error("the file did not arrive whole")
	}
}

func TestRowsCannotShareANameOrLeaveTheFolder(t *testing.T) {
	d := newDesk(t, map[string]string{"a.png": "picture", "rows.csv": "title,image\nheron,a.png\n../up,a.png\nheron,a.png\n,a.png\nmine,a.png\n", "seen/mine.png": "mine"})
	d.batch("2 of 5 rows succeeded", 2, "rows.csv", "--url", "/look", "--template", `{"image": "{{base64 image}}"}`, "--save", "seen/{{Title}}.png")
	for _, fault := range []string{"its file would be seen/heron.png, as that of line 2 is", "Title is empty", "seen/mine.png exists already"} {
		contains(t, d.read("out.jsonl"), fault)
	}
	if d.read("seen/%2E.%2Fup.png") != "picture" || d.read("seen/mine.png") != "mine" {
		t.Error("a file is missing, or was written over")
	}
}

func TestFlagsThatCannotWorkSayWhy(t *testing.T) {
	d := newDesk(t, map[string]string{"in/a.wav": "a", "rows.csv": "file\nin/a.wav\n", "rows.jsonl": `{"url":"/a"}`})
	for want, args := range map[string][]string{
		"is a folder, and needs --url with --form": {"in"},
		`path and name, and not ["file"]`:          {"in", "--url", "/a", "--form", "file=@{{file}}"},
		"would be taken for input":                 {"in", "--url", "/a", "--form", "file=@{{path}}", "--save", "in/{{name}}.txt"},
		"write NAME=TEXT or NAME=@FILE":            {"in", "--url", "/a", "--form", "file"},
		`--form logo: there is no file "logo.png"`: {"in", "--url", "/a", "--form", "file=@{{path}}", "--form", "logo=@logo.png"},
		"--save-from needs --save":                 {"rows.jsonl", "--save-from", "url"},
		`JSON Lines have no column "title"`:        {"rows.jsonl", "--save", "{{title}}.png"},
		"cannot be saved":                          {"rows.jsonl", "--save", "rows.csv/"},
	} {
		d.batch(want, 0, args...)
	}
	redisURL := testredis.AnyURL(t)
	for _, args := range [][]string{
		{"in", "--url", "/a", "--form", "name={{name}}"}, {"rows.csv", "--url", "/a", "--form", "file=@{{file}}"},
		{"rows.csv", "--url", "/a", "--template", `{"a": "{{base64 file}}"}`}, {"rows.jsonl", "--save", "out/"},
	} {
		d.run("worker batch", "enqueue", append(args, "--redis", redisURL)...)
	}
}
