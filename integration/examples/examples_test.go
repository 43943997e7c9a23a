//go:build unix

// Package examples runs the programs in the examples folder. All but the quickstart take the tag "slow", since each is a build of its own.
package examples

import (
	"regexp"
	"testing"

	"github.com/sluice/sluice/internal/rig"
)

const root = "../.."

func prints(t *testing.T, example, pattern string) {
	t.Helper()
	out := rig.GoRun(t, root, "./examples/"+example)
	if !regexp.MustCompile(pattern).MatchString(out) {
		t.Errorf("no match for %s in:\n%s", pattern, out)
	}
}

func TestQuickstart(t *testing.T) {
	prints(t, "quickstart", `The API saw 400 tasks in [\d.]+ s, 0 of them twice`)
}
