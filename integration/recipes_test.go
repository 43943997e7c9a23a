//go:build unix

package integration

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/xuri/excelize/v2"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

func block(section, language string) string {
	_, rest, _ := strings.Cut(section, "```"+language+"\n")
	text, _, _ := strings.Cut(rest, "```")
	return text
}

// oldRelease is the folder in which a recipe finds the commands of an earlier release.
const oldRelease = "old"

func TestRecipes(t *testing.T) { testRecipes(t, "") }

// testRecipes runs recipes as their page has them, but for the addresses. Given the
// folder of an earlier release's commands, it runs those that need one, and else the others.
func testRecipes(t *testing.T, oldCommands string) {
	t.Parallel()
	page, err := os.ReadFile("../docs/recipes.md")
	rig.Must(t, err)
	for _, section := range strings.Split(string(page), "\n## ")[1:] {
		title, _, _ := strings.Cut(section, "\n")
		if strings.Contains(block(section, "sh"), oldRelease+"/") != (oldCommands != "") {
			continue
		}
		t.Run(title, func(t *testing.T) {
			t.Parallel()
			if code := block(section, "go"); code != "" {
				program, err := os.ReadFile("../examples/steps/main.go") // another test runs it
				rig.Must(t, err)
				contains(t, string(program), code)
				return
			}
			commands := block(section, "sh")
			printed := cook(t, block(section, "yaml"), commands, oldCommands)
			for _, line := range regexp.MustCompile(`(?m)^#> (.*)`).FindAllStringSubmatch(commands, -1) {
				contains(t, printed, line[1])
			}
		})
	}
}

// recipesAPI is every host that the recipes name.
func recipesAPI() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.Header.Get("Authorization"), "revoked") {
			w.WriteHeader(http.StatusUnauthorized)
		}
		_, _ = io.WriteString(w, `{"usage":{"prompt_tokens":10,"completion_tokens":900}}`)
	})
	mux.HandleFunc("/token", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"headers":{"Authorization":"Bearer token-of-%s"}}`, r.FormValue("tenant"))
	})
	mux.HandleFunc("/orders", func(w http.ResponseWriter, r *http.Request) {
		page, _ := strconv.Atoi(cmp.Or(r.FormValue("page"), "1"))
		if page < 3 {
			w.Header().Set("Link", fmt.Sprintf(`<http://%s/orders?page=1>; rel="first", <http://%[1]s/orders?page=%d>; rel="next"`, r.Host, page+1))
		}
		_, _ = fmt.Fprintf(w, `{"orders":["%s's order on page %d"]}`, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer token-of-"), page)
	})
	mux.HandleFunc("POST /v1/videos", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"id":"1"}`) })
	mux.HandleFunc("GET /v1/videos/1", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"status":"succeeded","output":"http://%s/film"}`, r.Host)
	})
	mux.HandleFunc("/film", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "video/mp4")
		_, _ = io.WriteString(w, "the film's picture")
	})
	mux.HandleFunc("/v1/audio/transcriptions", func(w http.ResponseWriter, r *http.Request) {
		if _, file, err := r.FormFile("file"); err == nil {
			_, _ = fmt.Fprintf(w, `{"text":"what %s heard in %s"}`, r.FormValue("model"), file.Filename)
		}
	})
	mux.HandleFunc("/v1/chat/completions", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		text := "Thank you for writing."
		if strings.Contains(string(body), "as JSON: I was charged") {
			text = `{"topic":"billing"}`
		}
		_, _ = fmt.Fprintf(w, `{"choices":[{"message":{"content":%q}}],"usage":{"prompt_tokens":10,"completion_tokens":900}}`, text)
	})
	return mux
}

// writeTickets makes the workbook that a recipe starts from. Its last ticket gets no topic.
func writeTickets(t *testing.T, path string) {
	book := excelize.NewFile()
	rig.Must(t, book.SetSheetCol("Sheet1", "A1", &[]string{"Ticket", "I was charged twice", "I was charged in dollars", "Hello?"}))
	rig.Must(t, errors.Join(book.SaveAs(path), book.Close()))
}

// cook returns what a recipe's commands print. Each must succeed.
func cook(t *testing.T, config, commands, oldCommands string) string {
	api := httptest.NewServer(recipesAPI())
	t.Cleanup(api.Close)
	dir := filepath.Dir(rig.WriteFile(t, "sluice.yaml", regexp.MustCompile(`https://\w+\.example\.com`).ReplaceAllString(config, api.URL)))
	if oldCommands != "" {
		rig.Must(t, os.Symlink(oldCommands, filepath.Join(dir, oldRelease)))
	}
	writeTickets(t, filepath.Join(dir, "tickets.xlsx"))
	for _, program := range []string{"curl", "jq"} {
		if strings.Contains(commands, program) {
			testredis.Program(t, program)
		}
	}
	cmd := exec.Command(testredis.Program(t, "bash"), "-ec", strings.ReplaceAll(commands, "8000", testredis.FreePort(t)))
	cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Setpgid: true}
	cmd.Env = []string{
		"PATH=" + rig.Bin + ":" + os.Getenv("PATH"), "SLUICE_CONFIG=sluice.yaml", "SLUICE_REDIS=" + testredis.AnyURL(t),
		"API_KEY=key-1", "OLD_KEY=revoked-key", "EAST_KEY=key-2", "WEST_KEY=key-3", "WEB_TOKEN=token-1",
	}
	shell := rig.Start(t, cmd)
	t.Cleanup(func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }) // its workers are in its group
	testredis.Eventually(t, patience, "the recipe has ended", shell.Exited)
	if shell.Wait() != 0 {
		t.Fatalf("it exited with %d:\n%s", shell.Wait(), shell.Output())
	}
	return shell.Output()
}
