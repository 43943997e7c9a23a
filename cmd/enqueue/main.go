// Command enqueue sends tasks to a fleet of workers. See enqueue --help.
package main

import (
	"os"

	"github.com/sluice/sluice/internal/cli"
)

func main() { os.Exit(cli.Enqueue()) }
