package monitor

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/status"
)

const (
	// A look-up reads at most searchedBytes of the tasks, for at most searchFor.
	searchedBytes = 64 << 20
	searchFor     = 20 * time.Second
)

// answer is a task's fields or a group's, and the same in words.
type answer struct {
	*status.Task
	Group *status.Group `json:"group,omitempty"`
	Lines []string      `json:"lines"`
}

func (m *Monitor) lookUp(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), searchFor)
	defer cancel()
	found, err := m.search(ctx, strings.TrimSpace(r.FormValue("id")))
	switch {
	case errors.Is(err, status.ErrNotFound):
		http.Error(w, err.Error(), http.StatusNotFound)
	case errors.Is(err, status.ErrTooMany):
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
	case ctx.Err() != nil:
		http.Error(w, "the search took too long; try worker status", http.StatusServiceUnavailable)
	case err != nil:
		http.Error(w, "Redis does not answer", http.StatusServiceUnavailable)
	default:
		hideReplies(found)
		writeJSON(w, answer{found.Task, found.Group, found.Lines()})
	}
}

// search looks one name up at a time, which bounds what any number of readers can cost Redis.
func (m *Monitor) search(ctx context.Context, name string) (status.Found, error) {
	select {
	case m.searching <- struct{}{}:
		defer func() { <-m.searching }()
	case <-ctx.Done():
		return status.Found{}, ctx.Err()
	}
	limiters, err := status.WithPublished(ctx, m.sampler.rdb, nil)
	if err != nil {
		return status.Found{}, err
	}
	return status.Desk{Redis: m.sampler.rdb, Limiters: limiters}.LookUp(ctx, name, searchedBytes)
}

// hideReplies takes out of the last errors what they quote of payloads and replies.
func hideReplies(found status.Found) {
	hide := func(task *status.Task) {
		if task.LastError != "" {
			task.LastError = status.Reason(task.LastError)
		}
	}
	if found.Task != nil {
		hide(found.Task)
		return
	}
	for i := range found.Group.Tasks {
		hide(&found.Group.Tasks[i])
	}
}
