package batch

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"time"

	"github.com/sluice/sluice/internal/batch/batchapi"
	"github.com/sluice/sluice/internal/scratch"
)

// This file fetches an ended part's results. They are whole on the disk before any is read, so that a download which is cut short changes nothing.

// eachLine visits the lines of some results that are not blank.
func (v *via) eachLine(r io.Reader, visit func(text []byte) error) error {
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 64<<10), int(2*v.API.MaxReplyBytes)+64<<10)
	for lines.Scan() {
		if text := bytes.TrimSpace(lines.Bytes()); len(text) > 0 {
			if err := visit(text); err != nil {
				return err
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("stopped early: a result is far larger than max_reply_bytes, %d; raise that to collect it", v.API.MaxReplyBytes)
	}
	return lines.Err()
}

// download copies a part's results to a file, and reports whether they look whole.
func (v *via) download(ctx context.Context, p *part, file *os.File) (isWhole bool, err error) {
	out, lines, isWhole := bufio.NewWriterSize(file, 64<<10), 0, true
	err = v.Via.Download(ctx, p.Handle, func(body io.Reader) error {
		return v.eachLine(body, func(text []byte) error {
			lines, isWhole = lines+1, isWhole && json.Valid(text)
			_, _ = out.Write(text) // the next write reports any error
			return out.WriteByte('\n')
		})
	})
	if err != nil {
		return false, err
	}
	return isWhole && (lines >= p.Calls || p.status.WasCancelled && lines >= p.status.Done), out.Flush()
}

// eachResult visits the results in a file that are of a part's calls, each call's first alone.
func (v *via) eachResult(p *part, file *os.File, visit func(position int, result batchapi.Result) error) (seen []bool, err error) {
	seen = make([]bool, p.Calls)
	return seen, v.eachLine(io.NewSectionReader(file, 0, math.MaxInt64), func(text []byte) error {
		result, _ := v.Via.Result(text)
		position, isOwn := p.positionOf(result.ID)
		if !isOwn || seen[position] || result.Response == nil && result.Failure == nil && !result.WasNotRun {
			return nil
		}
		seen[position] = true
		return visit(position, v.redacted(result))
	})
}

func (v *via) redacted(result batchapi.Result) batchapi.Result {
	secrets := v.Via.Secrets()
	if result.Failure != nil {
		result.Failure.Message = secrets.RedactText(result.Failure.Message)
	}
	if r := result.Response; r != nil && r.StatusCode/100 == 2 {
		r.Body = secrets.RedactAnswer(r.Body)
	} else if r != nil {
		r.Body = secrets.Redact(r.Body)
	}
	return result
}

// collect gives each row of an ended part its line, or has it sent again.
func (v *via) collect(ctx context.Context, p *part) error {
	file, err := scratch.New()
	if err != nil {
		return err
	}
	defer scratch.Discard(file)
	isWhole, err := v.download(ctx, p, file)
	if err != nil {
		return err
	}
	if p.failures++; !isWhole && p.failures < mostFailures {
		p.backoff = backoff{}
		p.putOff(0)
		return nil
	}
	h := newHarvest(v, p)
	if err := h.tryChecks(file); err != nil {
		return err
	}
	seen, err := v.eachResult(p, file, h.take)
	for position := 0; position < len(seen) && err == nil; position++ {
		if !seen[position] {
			err = h.takeMissing(position)
		}
	}
	if err := errors.Join(err, h.replaced.Close(), v.commit()); err != nil {
		return err
	}
	p.group.putBack(h.again)
	p.group.queue.Ended(h.estimated, h.used, time.Now())
	if h.isFruitful {
		p.group.rest = backoff{}
	} else {
		p.group.rest.putOff(0)
	}
	if err := v.retire(p); err != nil {
		return err
	}
	if h.stop == nil && p.status.WasCancelled && !p.IsCancelled && !v.Cancel && len(h.again) > 0 {
		return fmt.Errorf("stopped early: someone has cancelled the batch %s at the provider", p.ID)
	}
	return h.stop
}
