//go:build unix && slow

package examples

import (
	"testing"

	"github.com/sluice/sluice/internal/rig"
)

func TestVendorSDKs(t *testing.T) {
	rig.Go(t, root+"/examples/sdk", nil, "test", "-count=1", "-vet=off", ".")
}

func TestExamplesRun(t *testing.T) {
	for name, pattern := range map[string]string{
		"adopt":    `\A([\d.]+ sent email \d+\n){10}\z`,
		"generate": `(a haiku about \w+\n){8}That took [1-5]?\d\.\d s`,
		"web":      `(?s)acme: 429.*globex: 202.*a story about globex`,
		"steps":    `a summary of the words of talk.mp3, after map\[summarise:2 transcribe:1\]`,
		"videos":   `(?s)heron.mp4,5000000,video/mp4.*The API ran 6 jobs, at most 2 at once, and refused 0`,
		"batch":    `(?s)(3 of 3 rows succeeded.*){2}"metadata":\{"source":"canals"\}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			prints(t, name, pattern)
		})
	}
}
