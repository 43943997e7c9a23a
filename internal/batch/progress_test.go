package batch

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// shown is what a run that resumes at 100 of 1,000 rows prints, if 200 more take a span of time.
func shown(t *testing.T, columns int, span time.Duration) string {
	var out strings.Builder
	synctest.Test(t, func(*testing.T) {
		p := newProgress(&out, map[bool]func() int{true: func() int { return columns }}[columns > 0], Summary{Rows: 1000, Succeeded: 100})
		time.Sleep(span)
		p.show(Summary{Rows: 1000, Succeeded: 297, Failed: 3, Tokens: 45_000}, wait{on: "the limit tokens"})
		p.end()
	})
	return out.String()
}

func TestProgressIsABarOnATerminal(t *testing.T) {
	for columns, want := range map[int]string{
		80: "[###.......] 300/1000, 3 failed, 7s left, 100/s, 45k tokens, waits on tokens",
		70: "[###.......] 300/1000, 3 failed, 7s left, 100/s, waits on tokens",
		40: "[###.......] 300/1000, 3 failed, 7s le…",
	} {
		if got := shown(t, columns, 2*time.Second); got != "\r"+want+"\x1b[K\r\x1b[K" {
			t.Errorf("at %d columns: got %q", columns, got)
		}
	}
}

func TestProgressElsewhereIsAPlainLineNowAndThen(t *testing.T) {
	if got := shown(t, 0, 2*time.Second); got != "" {
		t.Errorf("got %q after 2 s, want nothing yet", got)
	}
	want := "300/1000 done, 3 failed, 20.0/s, 45000 tokens, 35s left, waiting on the limit tokens\n"
	if got := shown(t, 0, 10*time.Second); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
