// Command worker makes HTTP calls inside a quota that a fleet shares, runs batch
// files, and manages the fleet. See worker --help.
package main

import (
	"os"

	"github.com/sluice/sluice/internal/cli"
)

func main() { os.Exit(cli.Worker()) }
