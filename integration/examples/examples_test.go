//go:build unix

// Package examples runs the programs in the examples folder.
package examples

import (
	"regexp"
	"testing"

	"github.com/sluice/sluice/internal/rig"
)

const root = "../.."

func TestExamplesRun(t *testing.T) {
	for name, want := range map[string]string{
		"quickstart": `The API saw 400 tasks in [\d.]+ s, 0 of them twice`,
		"adopt":      `\A([\d.]+ sent email \d+\n){10}\z`,
		"generate":   `(a haiku about \w+\n){8}That took [1-5]?\d\.\d s`,
		"web":        `(?s)acme: 429.*globex: 202.*a story about globex`,
		"steps":      `a summary of the words of talk.mp3, after map\[summarise:2 transcribe:1\]`,
		"batch":      `(?s)(3 of 3 rows succeeded.*){2}"metadata":\{"source":"canals"\}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if out := rig.Go(t, root, nil, "run", "./examples/"+name); !regexp.MustCompile(want).MatchString(out) {
				t.Errorf("no match for %s in:\n%s", want, out)
			}
		})
	}
}
