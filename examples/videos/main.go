// Videos turns the sheet of prompts beside it into a folder of files, against a
// local API that runs two jobs at once. Run it from the root of the checkout.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/internal/mockapi"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	studio := mockapi.StartStudio(2)
	defer studio.Close()
	dir, err := os.MkdirTemp("", "sluice-example-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	table := filepath.Join(dir, "videos.csv")
	args := []string{
		"batch", "examples/videos/prompts.csv", "--config", "examples/videos/sluice.yaml", "--api", "video", "--url", "/v1/jobs",
		"--template", `{"prompt": "{{prompt}}", "millis": 1000, "bytes": 5000000}`,
		"--save", filepath.Join(dir, "videos", "{{title}}.mp4"), "--save-from", "output", "--out", filepath.Join(dir, "results.jsonl"), "--table", table,
	}
	fmt.Println("$ worker", strings.Join(args, " "))
	cmd := exec.Command("go", append([]string{"run", "./cmd/worker"}, args...)...)
	_ = os.Unsetenv("SLUICE_REDIS") // the example has a quota of its own
	cmd.Env, cmd.Stderr = append(os.Environ(), "SLUICE_CONFIG=", "VIDEO_URL="+studio.URL), os.Stderr
	if err := cmd.Run(); err != nil {
		return err
	}
	rows, err := os.ReadFile(table)
	if err != nil {
		return err
	}
	record := studio.Record()
	fmt.Printf("%s\nThe API ran %d jobs, at most %d at once, and refused %d.\n", rows, len(record.Jobs), record.Most(), record.Refused)
	return nil
}
