// Package results is a batch's results file, which has a line for each row that has ended.
package results

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"github.com/gofrs/flock"

	"github.com/sluice/sluice/internal/answer"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/httptask"
)

// File is the results file, which one run at a time appends to.
type File struct {
	Path string
	lock *flock.Flock

	mu      sync.Mutex
	file    *os.File
	size    int64
	failure error

	syncing  sync.Mutex
	synced   int64
	unsynced error
}

// Resolve follows links, so that two names for a file share its lock and state.
func Resolve(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// Lock takes the results file of an input, which is yet to be opened.
func Lock(path string, in *input.Input) (*File, error) {
	if info, err := os.Stat(path); path == "-" || err == nil && !info.Mode().IsRegular() {
		return nil, input.Errorf("--out %s must be a regular file, because a rerun reads it to resume", path)
	} else if err == nil && in.Is(info) {
		return nil, input.Errorf("--out %s is the input file", path)
	}
	o := &File{Path: Resolve(path)}
	o.lock = flock.New(o.Path + ".lock")
	locked, err := o.lock.TryLock()
	if err != nil {
		return nil, input.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	// A run that has just ended may have removed the file that is now locked.
	held, _ := o.lock.Stat()
	if named, err := os.Stat(o.lock.Path()); !locked || err != nil || !os.SameFile(held, named) {
		_ = o.lock.Unlock()
		return nil, input.Errorf("another run is writing %s", path)
	}
	return o, nil
}

// Open begins to append after the first size bytes.
func (o *File) Open(size int64) (err error) {
	o.file, err = os.OpenFile(o.Path, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	o.size, o.synced = size, size
	return o.file.Truncate(size)
}

// Close also gives up the lock, if the file has one.
func (o *File) Close() {
	_ = o.file.Close() // what counts has been synced
	if o.lock == nil {
		return
	}
	_ = os.Remove(o.lock.Path())
	_ = o.lock.Unlock()
}

// Write appends a row's line.
func (o *File) Write(r *input.Row, result httptask.Result, cut answer.Cut) error {
	if result.Error != nil {
		result.Error = FailureAt(r.Unit, r.Line, result.Error.Code, result.Error.Message)
	}
	line := Line{Result: result, Incomplete: cut}
	line.SetLabel(LabelOf(r))
	if result.Response != nil {
		line.Request = r.Request.String()
	}
	text, err := httptask.Line(line)
	if err != nil {
		return err
	}
	return o.Append(text)
}

// Append writes a whole line or none. After one failure it writes nothing more.
func (o *File) Append(line []byte) error {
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

// Written is the file's size.
func (o *File) Written() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.size
}

// Sync returns once what has been written is on the disk. Callers share one flush.
func (o *File) Sync() error {
	mine := o.Written()
	o.syncing.Lock()
	defer o.syncing.Unlock()
	// After one failure the kernel may have dropped the lines, and a second try would not say so.
	if o.synced < mine && o.unsynced == nil {
		reached := o.Written()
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

// Replace gives path new content, whole or not at all.
func Replace(path string, write func(*os.File) error) error {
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

// These name the files beside the output that have what its rows have started, its parts at a batch API, and the answers of rows that have changed since.
const (
	NotesEnding    = ".jobs"
	PartsEnding    = ".parts"
	ReplacedEnding = ".replaced"
)

// besideOut has the endings of the output and of the files that go with it.
var besideOut = []string{"", ".state", ".lock", NotesEnding, PartsEnding, ReplacedEnding}

// OwnFiles lists an output and the files that go with it, with those that a kill may leave.
func OwnFiles(out string) (paths []string) {
	for _, ending := range besideOut {
		paths = append(paths, out+ending, out+ending+".tmp")
	}
	return paths
}
