package filestore

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// MaxFileBytes is the most that one request can put in a bucket.
const MaxFileBytes = 5 << 30

// Store is a target's root.
type Store interface {
	// Check sees that files can be written, as far as that can be known without writing one.
	Check(ctx context.Context) error
	// Draft returns an empty file that nobody else sees. A draft with the same key that a dead process has left is removed.
	Draft(key string) (*os.File, error)
	// Digest returns that of a file that Put has written. The error for no file matches fs.ErrNotExist.
	Digest(ctx context.Context, name string) (string, error)
	// Put gives a draft its name. Unless it is to replace a file, the error for a name that is taken matches fs.ErrExist.
	Put(ctx context.Context, d *Draft, name string, replace bool) error
}

// Source is what a file is made from. Type and Name are what it says of itself, and may be empty.
type Source struct {
	io.Reader
	Type, Name string
}

// Draft is a file that has been received whole, and has no name yet.
type Draft struct {
	File         *os.File
	Size         int64
	Type, Digest string
}

var (
	// ErrTooLarge is for a source of over MaxFileBytes.
	ErrTooLarge = errors.New("the file is larger than 5 GiB")
	// ErrEmpty is for a source with no bytes.
	ErrEmpty = errors.New("the file is empty")
)

// StoreError is a failure of the place where files go, and not of their source.
type StoreError struct{ Err error }

func (e *StoreError) Error() string { return e.Err.Error() }

type draftWriter struct{ file *os.File }

func (w draftWriter) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	if err != nil {
		return n, &StoreError{err}
	}
	return n, nil
}

// Receive streams a source into a draft, which the caller must discard.
func Receive(store Store, key string, source Source) (*Draft, error) {
	file, err := store.Draft(key)
	if err != nil {
		return nil, &StoreError{err}
	}
	const sniffed = 512
	in, hash := bufio.NewReaderSize(io.LimitReader(source, MaxFileBytes+1), 64<<10), sha256.New()
	start, err := in.Peek(sniffed)
	d := &Draft{File: file, Type: typeOf(source, start)}
	if err == nil || errors.Is(err, io.EOF) {
		d.Size, err = io.Copy(io.MultiWriter(draftWriter{file}, hash), in)
	}
	d.Digest = hex.EncodeToString(hash.Sum(nil))
	switch {
	case err != nil:
	case d.Size > MaxFileBytes:
		err = ErrTooLarge
	case d.Size == 0:
		err = ErrEmpty
	default:
		return d, nil
	}
	d.Discard()
	return nil, err
}

// isInPlace reports whether the draft's own name is still this draft's.
func (d *Draft) isInPlace() bool {
	own, _ := d.File.Stat()
	named, err := os.Lstat(d.File.Name())
	return err == nil && os.SameFile(own, named)
}

// Discard removes the draft. A file that Put has made of it stays.
func (d *Draft) Discard() {
	inPlace := d.isInPlace()
	_ = d.File.Close() // what counts has been synced
	if inPlace {
		_ = os.Remove(d.File.Name())
	}
}

// TakenError is for a name that another's file has.
type TakenError struct{ Place string }

func (e *TakenError) Error() string {
	return fmt.Sprintf("%s exists already, and is not this task's; move it away, or give each task a name of its own", e.Place)
}

// IsOwn reports whether a name has the file that was claimed by a digest. It returns a *TakenError if the name has any other.
func (t Target) IsOwn(ctx context.Context, store Store, name, claimed string) (bool, error) {
	digest, err := store.Digest(ctx, name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case claimed == "" || digest != claimed:
		return false, &TakenError{t.Place(name)}
	}
	return true, nil
}
