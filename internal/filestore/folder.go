package filestore

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Folder is a Store on this machine. No link in it is followed out of it.
type Folder string

const draftPrefix = ".sluice-"

func (f Folder) path() string { return cmp.Or(filepath.FromSlash(string(f)), ".") }

// Check implements Store. It makes the folder.
func (f Folder) Check(context.Context) error {
	if err := os.MkdirAll(f.path(), 0o777); err != nil {
		return err
	}
	probe, err := os.CreateTemp(f.path(), draftPrefix)
	if err != nil {
		return err
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

// Draft implements Store. The draft is a hidden file in the folder, so that Put need not copy it.
func (f Folder) Draft(key string) (*os.File, error) {
	if err := os.MkdirAll(f.path(), 0o777); err != nil {
		return nil, err
	}
	sum := sha256.Sum256([]byte(key))
	name := filepath.Join(f.path(), draftPrefix+hex.EncodeToString(sum[:12]))
	_ = os.Remove(name) // there is seldom one
	return os.OpenFile(name, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
}

// Digest implements Store.
func (f Folder) Digest(_ context.Context, name string) (string, error) {
	file, err := os.OpenInRoot(f.path(), filepath.FromSlash(name))
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return hex.EncodeToString(hash.Sum(nil)), err
}

var errSuperseded = errors.New("another attempt at the task is writing its file")

// Put implements Store.
func (f Folder) Put(_ context.Context, d *Draft, name string, replace bool) error {
	root, err := os.OpenRoot(f.path())
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	name, draft := filepath.FromSlash(name), filepath.Base(d.File.Name())
	if err := cmp.Or(d.File.Sync(), root.MkdirAll(filepath.Dir(name), 0o777)); err != nil {
		return err
	}
	if !d.isInPlace() {
		return errSuperseded
	}
	if replace {
		return root.Rename(draft, name)
	}
	// A link, unlike a rename, fails if the name is taken. Where there are no links, as on exFAT, a look must do.
	err = root.Link(draft, name)
	if err == nil || errors.Is(err, fs.ErrExist) {
		return err
	}
	if _, err := root.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return cmp.Or(err, fs.ErrExist)
	}
	return root.Rename(draft, name)
}
