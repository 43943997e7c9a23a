// Package parts has what a batch keeps while it goes through a provider's batch API: the ledger of its
// parts, the rows that wait for one, and what it has learned of the provider's queue.
package parts

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/batch/batchapi"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/limit"
)

// Stage is how far a part has come. Each is on the disk before the step that follows from it is taken.
type Stage string

// The stages, in their order.
const (
	// Unsent is for a part that the provider surely does not run. It may have an upload.
	Unsent Stage = "unsent"
	// Creating is for one that the provider may run.
	Creating Stage = "creating"
	Running  Stage = "running"
	// Collected is for one of which only the bill and the provider's files are left.
	Collected Stage = "collected"
)

// Part is one batch at the provider.
type Part struct {
	Stage Stage `json:"stage"`
	batchapi.Handle
	// IsCancelled is set once --cancel has been given for it.
	IsCancelled bool `json:"cancelled,omitempty"`
	// Shares divides its calls, in their order, among those who pay.
	Shares []Share `json:"shares"`
	Tries  Tries   `json:"rows"`
}

// IsOut reports whether the provider may answer the part's rows.
func (p *Part) IsOut() bool { return p.Stage == Creating || p.Stage == Running }

// Rows counts those of its calls.
func (p *Part) Rows() (n int) {
	for _, call := range p.Tries {
		n += len(call)
	}
	return n
}

// Share is some calls of a part that draw on the same budgets.
type Share struct {
	Calls int `json:"calls"`
	// Most is what they may cost, and Charge what they have, once the part is collected. Both are in billionths.
	Most      int64 `json:"most,omitempty"`
	Charge    int64 `json:"charge,omitempty"`
	Estimated bool  `json:"estimated,omitempty"`
	// Ticket is nil unless Redis has a record of them.
	Ticket *limit.Ticket `json:"ticket,omitempty"`
}

// Try is a row, and how many tries it had had when it was sent.
type Try struct {
	Sum   input.Digest
	Round int32
}

// Tries has those of each call of a part. As text, spaces part the calls and commas the tries of one.
type Tries [][]Try

// MarshalText implements encoding.TextMarshaler.
func (t Tries) MarshalText() (text []byte, _ error) {
	for _, call := range t {
		separator := byte(' ')
		for _, try := range call {
			text, separator = hex.AppendEncode(append(text, separator), try.Sum[:]), ','
			if try.Round > 0 {
				text = fmt.Append(text, "-", try.Round)
			}
		}
	}
	return text[min(1, len(text)):], nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Tries) UnmarshalText(text []byte) error {
	for listed := range strings.FieldsSeq(string(text)) {
		var call []Try
		for name := range strings.SplitSeq(listed, ",") {
			sum, count, _ := strings.Cut(name, "-")
			raw, _ := hex.DecodeString(sum)
			round, err := strconv.ParseInt("0"+count, 10, 32)
			if err != nil || len(raw) != len(input.Digest{}) {
				return fmt.Errorf("%.40q names no row", name)
			}
			call = append(call, Try{input.Digest(raw), int32(round)})
		}
		*t = append(*t, call)
	}
	return nil
}

const ledgerVersion = 3

// Ledger is OUT.parts. People may edit it, to settle a part that Sluice cannot.
type Ledger struct {
	Path    string `json:"-"`
	Version int    `json:"version"`
	// IsShared is set if the tickets are of a Redis that others use, and not of the run's own.
	IsShared bool    `json:"redis"`
	Parts    []*Part `json:"parts"`
}

// Load reads an output's ledger, which is empty if there is no file.
func Load(out string) (*Ledger, error) {
	l := &Ledger{Path: out + results.PartsEnding, Version: ledgerVersion}
	text, err := os.ReadFile(l.Path)
	if errors.Is(err, os.ErrNotExist) {
		return l, nil
	}
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), l)
	}
	if err == nil {
		err = l.check()
	}
	if err != nil {
		return nil, input.Errorf("%s cannot be read: %w; without the file, parts that still run are paid for again", l.Path, err)
	}
	return l, nil
}

func (l *Ledger) check() error {
	if l.Version != ledgerVersion {
		return errors.New("it is from a later release")
	}
	for i, p := range l.Parts {
		if p == nil || !slices.Contains([]Stage{Unsent, Creating, Running, Collected}, p.Stage) {
			return fmt.Errorf("the stage of part %d is not unsent, creating, running or collected", i+1)
		}
		shared := 0
		for _, share := range p.Shares {
			shared += max(share.Calls, 0)
		}
		if p.Calls != len(p.Tries) || p.Calls != shared || p.Stage == Running && p.ID == "" {
			return fmt.Errorf("part %d is not whole", i+1)
		}
	}
	return nil
}

// Save returns once the ledger is on the disk. With no part, there is no file.
func (l *Ledger) Save() error {
	if len(l.Parts) == 0 {
		if err := os.Remove(l.Path); !errors.Is(err, os.ErrNotExist) {
			return err
		}
		return nil
	}
	err := results.Replace(l.Path, func(file *os.File) error {
		out := bufio.NewWriter(file)
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return errors.Join(encoder.Encode(l), out.Flush())
	})
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", l.Path, err)
	}
	return nil
}

// Out returns the parts whose rows the provider may answer.
func (l *Ledger) Out() []*Part {
	return slices.DeleteFunc(slices.Clone(l.Parts), func(p *Part) bool { return !p.IsOut() })
}

// Reserved is the most that the parts may cost which have not been collected.
func (l *Ledger) Reserved() (most int64) {
	for _, p := range l.Parts {
		for _, share := range p.Shares {
			if p.Stage != Collected {
				most += share.Most
			}
		}
	}
	return most
}

// HasTickets reports whether a Redis has a record of some part.
func (l *Ledger) HasTickets() bool {
	return slices.ContainsFunc(l.Parts, func(p *Part) bool {
		return slices.ContainsFunc(p.Shares, func(s Share) bool { return s.Ticket != nil })
	})
}
