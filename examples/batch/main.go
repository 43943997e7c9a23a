// Batch runs worker batch on the two files beside it, against a local API, and
// prints the commands and their results. Run it from the root of the checkout.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/mockapi"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	api := mockapi.Start(mockapi.Quota{Rate: 10, Burst: 10})
	defer api.Close()
	dir, err := os.MkdirTemp("", "sluice-example-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	for i, input := range [][]string{
		{"examples/batch/requests.jsonl"},
		{"examples/batch/prompts.csv", "--template", "examples/batch/template.json", "--url", "/v1/chat/completions"},
	} {
		out := filepath.Join(dir, fmt.Sprintf("results-%d.jsonl", i+1))
		args := slices.Concat([]string{"batch"}, input, []string{"--api", "openai", "--base-url", api.URL, "--rpm", "500", "--out", out})
		fmt.Println("$ worker", strings.Join(args, " "))
		cmd := exec.Command("go", append([]string{"run", "./cmd/worker"}, args...)...)
		_ = os.Unsetenv("SLUICE_REDIS") // the example has a quota of its own
		cmd.Env, cmd.Stderr = append(os.Environ(), "SLUICE_CONFIG="), os.Stderr
		if err := cmd.Run(); err != nil {
			return err
		}
		results, err := os.ReadFile(out)
		if err != nil {
			return err
		}
		fmt.Println(string(results))
	}
	return nil
}
