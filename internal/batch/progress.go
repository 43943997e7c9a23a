package batch

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/status"
)

const (
	plainEvery = 5 * time.Second
	// rateOver is how far back the rate and the time left look.
	rateOver = 30 * time.Second
)

// progress is a bar on a terminal, and elsewhere a plain line now and then.
type progress struct {
	out io.Writer
	// columns returns the terminal's width. It is nil if there is no terminal.
	columns func() int
	shown   time.Time
	samples []sample
	// said is the last line of say's.
	said string
}

type sample struct {
	at   time.Time
	done int
}

func newProgress(out io.Writer, columns func() int, s Summary) *progress {
	return &progress{out: out, columns: columns, shown: time.Now(), samples: []sample{{time.Now(), s.done()}}}
}

func (p *progress) due() bool { return p.columns != nil || time.Since(p.shown) >= plainEvery }

// wait is what a run waits on. If the line stands still, the rate so far says nothing of the time left.
type wait struct {
	on          string
	standsStill bool
}

func (p *progress) show(s Summary, waiting wait) {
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
	if rate > 0 && !waiting.standsStill {
		left = status.Duration(float64(s.Rows-s.done()) / rate)
	}
	if p.columns == nil {
		_, _ = fmt.Fprintf(p.out, "%d/%d done, %d failed, %.1f/s, %d tokens, %s left, waiting on %s\n", s.done(), s.Rows, s.Failed, rate, s.Tokens, left, waiting.on)
		return
	}
	const length = 10
	filled := length * s.done() / max(s.Rows, 1)
	parts := []string{fmt.Sprintf("[%s%s] %d/%d", strings.Repeat("#", filled), strings.Repeat(".", length-filled), s.done(), s.Rows)}
	if s.Failed > 0 {
		parts = append(parts, fmt.Sprint(s.Failed, " failed"))
	}
	parts = append(parts, left+" left")
	extras := []string{strconv.FormatFloat(rate, 'f', map[bool]int{true: 1}[rate < 10], 64) + "/s"}
	if s.Tokens > 0 {
		extras = append(extras, short(s.Tokens)+" tokens")
	}
	reason := []string{"waits on " + strings.TrimPrefix(waiting.on, "the limit ")}
	// A line that fills the last column wraps. The extras go first, and then the end of the reason.
	room := p.columns() - 1
	var line []rune
	for n := len(extras); n >= 0 && (line == nil || len(line) > room); n-- {
		line = []rune(strings.Join(slices.Concat(parts, extras[:n], reason), ", "))
	}
	p.overwrite(line)
}

func (p *progress) overwrite(line []rune) {
	if room := p.columns() - 1; len(line) > room {
		line = append(line[:max(room-1, 0)], '…')
	}
	_, _ = fmt.Fprintf(p.out, "\r%s\x1b[K", string(line))
}

// say is show for rows that come back in parts, and so have no rate. A plain line is written only if it is news.
func (p *progress) say(s Summary, whereabouts string) {
	line := strings.TrimSuffix(fmt.Sprintf("%d/%d done, %d failed; %s", s.done(), s.Rows, s.Failed, whereabouts), "; ")
	if p.columns != nil {
		p.overwrite([]rune(line))
	} else if line != p.said {
		_, _ = fmt.Fprintln(p.out, line)
	}
	p.said = line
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
	if p.columns != nil {
		_, _ = io.WriteString(p.out, "\r\x1b[K")
	}
}
