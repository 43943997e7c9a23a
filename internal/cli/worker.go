package cli

import (
	"github.com/spf13/cobra"
)

// Worker runs the command worker, and returns its exit status.
func Worker() int {
	s := &settings{}
	w := &serving{settings: s}
	root := &cobra.Command{
		Use:   "worker",
		Short: "Make HTTP calls to rate-limited APIs, inside a quota that a fleet shares",
		Long: `Runs a worker for the tasks "http:<api>" of each API in the config. Workers on
one Redis share each API's quota. With no Redis named, it starts an embedded one.
SIGHUP reloads the config.

Exit status: 0 for success, 1 if any work failed, 2 for a wrong call or config.`,
		Example: `  worker --config sluice.yaml --redis redis://localhost:6379 --listen 8080
  worker --gateway 8000 --api openai --rpm 500 --tpm 200000
  worker batch requests.jsonl --api openai --out results.jsonl --config sluice.yaml
  worker status --redis redis://localhost:6379`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return w.run(cmd) },
	}
	s.bind(root)
	w.bind(root)
	root.AddCommand(batchCommand(s), checkCommand(s), statusCommand(s), spendCommand(s), limitCommand(s),
		pauseCommand(s), resumeCommand(s), failedCommand(s), cancelCommand(s), resultCommand(s))
	return execute(root)
}
