//go:build unix && slow

package install

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

const version = "v0.1.0"

func git(t *testing.T, dir string, args ...string) string {
	cmd := exec.Command(testredis.Program(t, "git"), append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com"}, args...)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("git %v: %v\n%s", args, err, out)
	}
	return string(out)
}

// release copies the checkout into a repository of its own, with a tag.
func release(t *testing.T) string {
	dir := t.TempDir()
	source, err := filepath.Abs(root)
	rig.Must(t, err)
	git(t, dir, "init")
	git(t, dir, "--work-tree", source, "add", "--all")
	git(t, dir, "commit", "--message", "release")
	git(t, dir, "tag", version)
	return dir
}

// fromZip returns the environment in which go finds the release in a zip, and all else at the proxies.
func fromZip(t *testing.T, repo, proxies string) []string {
	dir := t.TempDir()
	versions := filepath.Join(dir, rig.Module, "@v")
	rig.Must(t, os.MkdirAll(versions, 0o755))
	archive, err := os.Create(filepath.Join(versions, version+".zip"))
	rig.Must(t, err)
	rig.Must(t, zip.CreateFromVCS(archive, module.Version{Path: rig.Module, Version: version}, repo, version, ""))
	rig.Must(t, archive.Close())
	for name, text := range map[string]string{
		"list": version + "\n", version + ".info": fmt.Sprintf(`{"Version":%q}`, version), version + ".mod": git(t, repo, "show", version+":go.mod"),
	} {
		rig.Must(t, os.WriteFile(filepath.Join(versions, name), []byte(text), 0o644))
	}
	return []string{"GOPROXY=file://" + dir + "," + proxies}
}

func fromGit(_ *testing.T, repo, proxies string) []string {
	return []string{
		"GOPROXY=" + proxies, "GONOPROXY=" + rig.Module, "GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + repo + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + rig.Module,
	}
}

func TestInstallAndUse(t *testing.T) {
	repo := release(t)
	page, err := os.ReadFile(filepath.Join(root, "docs", "library.md"))
	rig.Must(t, err)
	example := regexp.MustCompile("(?s)```go\n(package main.*?)```").FindSubmatch(page)[1]
	// The dependencies come from the module cache that this test was built from, if they are there.
	known := strings.Fields(rig.Go(t, root, nil, "env", "GOMODCACHE", "GOPROXY"))
	dependencies := "file://" + filepath.Join(known[0], "cache", "download") + "," + known[1]
	// Each source starts with an empty module cache at one path, so that the dependencies are compiled once.
	modules := t.TempDir()

	for name, source := range map[string]func(*testing.T, string, string) []string{"zip": fromZip, "git": fromGit} {
		t.Run(name, func(t *testing.T) {
			rig.Must(t, os.RemoveAll(modules))
			dir := t.TempDir()
			env := append(source(t, repo, dependencies), "GOSUMDB=off", "GOBIN="+dir, "GOMODCACHE="+modules,
				"GOFLAGS=-modcacherw "+os.Getenv("GOFLAGS"))
			rig.Go(t, dir, env, "install", rig.Module+"/cmd/...@"+version)
			rig.Bin = dir
			server := testredis.Start(t)
			f := rig.NewFleet(t, server.URL(), mockapi.Quota{}, "limits: [{name: requests, rate: 20/s, burst: 1}]")
			for _, command := range []string{"worker", "enqueue"} {
				if got := f.Run(command, "--version"); got != command+" version "+version+"\n" {
					t.Errorf("--version printed %q", got)
				}
			}
			f.AddWorkers(2)
			rows := rig.WriteFile(t, "rows.jsonl", strings.Repeat(`{"url":"/x"}`+"\n", 20))
			if out := f.Run("enqueue", rows, "--api", "api", "--out", rows+".out"); len(f.API.Record().Calls) != 20 {
				t.Errorf("the API saw %d of 20 rows:\n%s", len(f.API.Record().Calls), out)
			}
			for _, w := range f.Workers {
				w.Stop()
			}

			program := strings.Replace(string(example), "localhost:6379", server.Addr, 1)
			app := filepath.Dir(rig.WriteFile(t, "main.go", program))
			for _, args := range []string{"mod init example.com/app", "get " + rig.Module + "/worker@" + version, "build -o app"} {
				rig.Go(t, app, env, strings.Fields(args)...)
			}
			if p := rig.Start(t, exec.Command(filepath.Join(app, "app"))); p.Wait() != 0 || !strings.Contains(p.Output(), "hello, acme") {
				t.Errorf("the manual's example printed:\n%s", p.Output())
			}
		})
	}
}
