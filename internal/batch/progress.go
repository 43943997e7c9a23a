package batch

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/sluice/sluice/internal/status"
)

const (
	plainEvery = 5 * time.Second
	// rateOver is how far back the rate and the time left look.
	rateOver = 30 * time.Second
)

// progress is a bar on a terminal, and elsewhere a plain line now and then.
type progress struct {
	out     io.Writer
	bar     *progressbar.ProgressBar
	shown   time.Time
	samples []sample
}

type sample struct {
	at   time.Time
	done int
}

func newProgress(out io.Writer, terminal bool, s Summary) *progress {
	p := &progress{out: out, shown: time.Now(), samples: []sample{{time.Now(), s.done()}}}
	if terminal && s.Rows > 0 {
		p.bar = progressbar.NewOptions(s.Rows, progressbar.OptionSetWriter(out), progressbar.OptionSetWidth(8),
			progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false),
			progressbar.OptionShowDescriptionAtLineEnd(), progressbar.OptionClearOnFinish())
	}
	return p
}

func (p *progress) due() bool { return p.bar != nil || time.Since(p.shown) >= plainEvery }

func (p *progress) show(s Summary, waitingOn string) {
	if !p.due() {
		return
	}
	p.shown = time.Now()
	for len(p.samples) > 1 && time.Since(p.samples[0].at) > rateOver {
		p.samples = p.samples[1:]
	}
	rate := float64(s.done()-p.samples[0].done) / time.Since(p.samples[0].at).Seconds()
	p.samples = append(p.samples, sample{p.shown, s.done()})
	left := "?"
	if rate > 0 {
		left = status.Duration(float64(s.Rows-s.done()) / rate)
	}
	if p.bar == nil {
		_, _ = fmt.Fprintf(p.out, "%d/%d done, %d failed, %.1f/s, %d tokens, %s left, waiting on %s\n", s.done(), s.Rows, s.Failed, rate, s.Tokens, left, waitingOn)
		return
	}
	// Beside the bar, this must fit 80 columns.
	line := fmt.Sprintf("%d done %d failed %.3g/s %s tok %s left, on %s", s.done(), s.Failed, min(rate, 999), short(s.Tokens), left, strings.TrimPrefix(waitingOn, "the limit "))
	// Wrapping is off while the bar is drawn, or a narrow terminal would scroll.
	_, _ = io.WriteString(p.out, "\x1b[?7l")
	p.bar.Describe(line)
	_ = p.bar.Set(s.done())
	_, _ = io.WriteString(p.out, "\x1b[?7h")
}

func short(n int64) string {
	switch {
	case n >= 10_000_000:
		return fmt.Sprint(n/1_000_000, "M")
	case n >= 10_000:
		return fmt.Sprint(n/1000, "k")
	}
	return fmt.Sprint(n)
}

func (p *progress) end() {
	if p.bar != nil {
		_, _ = io.WriteString(p.out, "\r\x1b[K")
	}
}
