package batch

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// shown is what a run that resumes at 100 of 1,000 rows prints, if 200 more take a span of time.
func shown(t *testing.T, terminal bool, span time.Duration) string {
	var out strings.Builder
	synctest.Test(t, func(*testing.T) {
		p := newProgress(&out, terminal, Summary{Rows: 1000, Succeeded: 100})
		time.Sleep(span)
		p.show(Summary{Rows: 1000, Succeeded: 297, Failed: 3, Tokens: 45_000}, "the limit tokens")
		p.end()
	})
	return out.String()
}

func TestProgressIsABarOnATerminal(t *testing.T) {
	got := shown(t, true, 2*time.Second)
	for _, want := range []string{"30% |", "300 done 3 failed 100/s 45k tok 7s left, on tokens"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
	if !strings.HasSuffix(got, "\x1b[?7h\r\x1b[K") {
		t.Errorf("%q does not end by restoring wrapping and clearing the line", got)
	}
}

func TestProgressElsewhereIsAPlainLineNowAndThen(t *testing.T) {
	if got := shown(t, false, 2*time.Second); got != "" {
		t.Errorf("got %q after 2 s, want nothing yet", got)
	}
	want := "300/1000 done, 3 failed, 20.0/s, 45000 tokens, 35s left, waiting on the limit tokens\n"
	if got := shown(t, false, 10*time.Second); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
