package batch

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/gofrs/flock"

	"github.com/sluice/sluice/internal/httptask"
)

// idPrefix opens a result's id. The row's sum follows, by which a later run
// knows that the result is of that very row.
const idPrefix = "batch_req_"

// invalidRow is the error code of a row that was never sent.
const invalidRow = "invalid_row"

// resultLine is a line of OpenAI's batch output.
type resultLine struct {
	ID       string `json:"id"`
	CustomID string `json:"custom_id"`
	httptask.Result
	Metadata json.RawMessage `json:"metadata,omitempty"`
}

// output is the results file, which one run at a time appends to.
type output struct {
	path string
	lock *flock.Flock

	mu      sync.Mutex
	file    *os.File
	size    int64
	failure error

	syncing  sync.Mutex
	synced   int64
	unsynced error
}

// resolve follows links, so that two names for a file share its lock and state.
func resolve(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

func lockOutput(path string, in *Input) (*output, error) {
	if info, err := os.Stat(path); path == "-" || err == nil && !info.Mode().IsRegular() {
		return nil, inputErrorf("--out %s must be a regular file, because a rerun reads it to resume", path)
	} else if input, _ := in.file.Stat(); err == nil && os.SameFile(info, input) {
		return nil, inputErrorf("--out %s is the input file", path)
	}
	o := &output{path: resolve(path)}
	o.lock = flock.New(o.path + ".lock")
	locked, err := o.lock.TryLock()
	if err != nil {
		return nil, inputErrorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	// A run that has just ended may have removed the file that is now locked.
	held, _ := o.lock.Stat()
	if named, err := os.Stat(o.lock.Path()); !locked || err != nil || !os.SameFile(held, named) {
		_ = o.lock.Unlock()
		return nil, inputErrorf("another run is writing %s", path)
	}
	return o, nil
}

// open begins to append after the first size bytes.
func (o *output) open(size int64) (err error) {
	o.file, err = os.OpenFile(o.path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	o.size, o.synced = size, size
	return o.file.Truncate(size)
}

func (o *output) close() {
	_ = o.file.Close() // what counts has been synced
	_ = os.Remove(o.lock.Path())
	_ = o.lock.Unlock()
}

// write appends a row's line.
func (o *output) write(r *row, result httptask.Result) error {
	if result.Error != nil {
		result.Error = &httptask.Failure{Code: result.Error.Code, Message: fmt.Sprintf("line %d: %s", r.line, result.Error.Message), Line: r.line}
	}
	line, err := httptask.Line(resultLine{idPrefix + r.sum.String(), r.payload.CustomID, result, r.metadata})
	if err != nil {
		return err
	}
	return o.append(line)
}

// append writes a whole line or none. After one failure it writes nothing more.
func (o *output) append(line []byte) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.failure != nil {
		return o.failure
	}
	_, o.failure = o.file.WriteAt(line, o.size)
	if o.failure != nil {
		_ = o.file.Truncate(o.size) // or else the next run does it
		return o.failure
	}
	o.size += int64(len(line))
	return nil
}

func (o *output) written() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.size
}

// sync returns once what has been written is on the disk. Callers share one flush.
func (o *output) sync() error {
	mine := o.written()
	o.syncing.Lock()
	defer o.syncing.Unlock()
	// After one failure the kernel may have dropped the lines, and a second try would not say so.
	if o.synced < mine && o.unsynced == nil {
		reached := o.written()
		o.unsynced = o.file.Sync()
		if o.unsynced == nil {
			o.synced = reached
		}
	}
	if o.synced >= mine {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.failure = o.unsynced
	_ = o.file.Truncate(o.synced) // so that a rerun does not take those lines for written
	return o.unsynced
}

// replaceFile gives path new content, whole or not at all.
func replaceFile(path string, write func(*os.File) error) error {
	mode := os.FileMode(0o666)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	file, err := os.OpenFile(path+".tmp", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	err = errors.Join(write(file), file.Sync(), file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name())
	}
	return err
}
