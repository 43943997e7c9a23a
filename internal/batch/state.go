package batch

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"math"
	"os"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/batch/results"
	"github.com/sluice/sluice/internal/embedded"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/taskid"
	"github.com/sluice/sluice/throttle/upstream"
)

const stateVersion = 1

// state is what a batch keeps beside its output, in OUT.state.
type state struct {
	Version int `json:"version"`
	// Batch is in the ID of each task, so that a rerun finds those of the last.
	Batch string `json:"batch"`
	// Queue is the private queue of the last run that made the calls itself.
	Queue string `json:"queue,omitempty"`
	// Shape stands for the template and the url, so that a change to those is told from one to a row.
	Shape string `json:"shape,omitempty"`
	// OnFleet is set while a fleet may have tasks of the batch that no run has collected.
	OnFleet bool `json:"on_fleet,omitempty"`
	// Limits is the embedded Redis's levels and cooldowns.
	Limits []embedded.Key `json:"limits,omitempty"`
	// Written is the size of the output when Limits was read, while a run may yet write more.
	Written *int64 `json:"written,omitempty"`

	path  string
	saved []byte
}

func newID() string { return strings.ToLower(rand.Text()[:12]) }

func loadState(out string) (*state, error) {
	s := &state{path: results.Resolve(out) + ".state"}
	data, err := os.ReadFile(s.path)
	if errors.Is(err, os.ErrNotExist) {
		s.Version, s.Batch = stateVersion, newID()
		return s, nil
	} else if err != nil {
		return nil, input.Errorf("%w", err)
	}
	if json.Unmarshal(data, s) != nil || s.Version != stateVersion || !taskid.IsBatch(s.Batch) {
		return nil, input.Errorf("%s is damaged, or from a later release; remove it to go on without the saved limits", s.path)
	}
	s.saved = data
	return s, nil
}

// unsaved is the cost of the calls that a killed run made after it last saved its limits.
func (s *state) unsaved() (limit.Cost, error) {
	if s.Written == nil {
		return nil, nil
	}
	file, err := os.Open(strings.TrimSuffix(s.path, ".state"))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	cost, calls := limit.Cost{}, 0.0
	for lines := json.NewDecoder(io.NewSectionReader(file, *s.Written, math.MaxInt64-*s.Written)); ; {
		var line json.RawMessage
		if lines.Decode(&line) != nil { // the end, or a line that the kill cut short
			return cost, nil
		}
		if response := gjson.GetBytes(line, "response"); response.IsObject() && !gjson.GetBytes(line, "duplicate_of").Exists() {
			calls += 1 / max(gjson.GetBytes(line, "packed").Float(), 1)
			cost[limit.UnitRequests] = int64(math.Round(calls))
			cost[upstream.Tokens] += max(response.Get("body.usage.total_tokens").Int(), 0)
		}
	}
}

func (s *state) save() error {
	data, err := json.Marshal(s)
	if err != nil || bytes.Equal(data, s.saved) {
		return err
	}
	s.saved = data
	return results.Replace(s.path, func(file *os.File) error {
		_, err := file.Write(data)
		return err
	})
}

// IDOf returns the ID of the batch that writes an output.
func IDOf(out string) (string, error) {
	s, err := loadState(out)
	if err != nil {
		return "", err
	} else if s.saved == nil {
		return "", input.Errorf("no batch has been started for %s", out)
	}
	return s.Batch, nil
}
