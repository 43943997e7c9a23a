package input

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/httptask"
)

// sampledBytes is how much of each end of a file is read to notice that the file has changed.
const sampledBytes = 64 << 10

// files finds the local files that rows send.
type files struct {
	// folder is the input's own, with no links in it.
	folder string
	// secret has the files that are never sent, such as the config.
	secret []os.FileInfo
}

func newFiles(folder string, secret []string) (*files, error) {
	folder, err := realPath(folder)
	return &files{folder, statAll(secret)}, err
}

func realPath(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

// statAll leaves out the files that do not exist.
func statAll(paths []string) (found []os.FileInfo) {
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			found = append(found, info)
		}
	}
	return found
}

func isAmong(infos []os.FileInfo, info os.FileInfo) bool {
	return slices.ContainsFunc(infos, func(other os.FileInfo) bool { return os.SameFile(info, other) })
}

func isHidden(path string) bool {
	return slices.ContainsFunc(strings.Split(filepath.ToSlash(path), "/"), func(part string) bool { return strings.HasPrefix(part, ".") })
}

// ofCell finds a file that a cell names: from the input's folder, or else from the working one. It must be under the input's.
func (f *files) ofCell(name string) (httptask.LocalFile, error) {
	path := filepath.FromSlash(name)
	inFolder := filepath.Join(f.folder, path)
	if _, err := os.Lstat(inFolder); err == nil && !filepath.IsAbs(path) {
		path = inFolder
	}
	target, err := realPath(path)
	relative, _ := filepath.Rel(f.folder, target)
	switch {
	case name == "":
		return httptask.LocalFile{}, errors.New("a cell that should name a file is empty")
	case err != nil:
		return httptask.LocalFile{}, fmt.Errorf("there is no file %.200q in the input's folder", name)
	case !filepath.IsLocal(relative):
		return httptask.LocalFile{}, fmt.Errorf("the file %.200q is outside the input's folder, and a cell can name only files under that", name)
	}
	return f.checked(name, f.folder, relative)
}

// ofFlag finds a file that a flag names by itself, which may be anywhere.
func (f *files) ofFlag(name string) (httptask.LocalFile, error) {
	target, err := realPath(name)
	if err != nil {
		return httptask.LocalFile{}, fmt.Errorf("there is no file %.200q", name)
	}
	return f.checked(name, filepath.Dir(target), filepath.Base(target))
}

func (f *files) checked(given, folder, name string) (httptask.LocalFile, error) {
	file := httptask.LocalFile{Folder: folder, Name: name}
	info, err := os.Stat(filepath.Join(folder, name))
	switch {
	case err != nil:
		return file, err
	case isHidden(name) || isHidden(filepath.Base(given)):
		return file, fmt.Errorf("%.200q is a hidden file, which is never sent", given)
	case isAmong(f.secret, info):
		return file, fmt.Errorf("%.200q is the config or holds one of its values, and is never sent", given)
	case !info.Mode().IsRegular():
		return file, fmt.Errorf("%.200q is not a regular file", given)
	case info.Size() > filestore.MaxFileBytes:
		return file, fmt.Errorf("%.200q: %w", given, filestore.ErrTooLarge)
	}
	file.Size = info.Size()
	return file, nil
}

// fingerprint stands for a file's content, by its size and its two ends. Unlike its time, that survives a copy.
func fingerprint(f httptask.LocalFile) ([]byte, error) {
	file, err := os.OpenInRoot(f.Folder, f.Name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	_, headErr := io.Copy(hash, io.NewSectionReader(file, 0, sampledBytes))
	_, tailErr := io.Copy(hash, io.NewSectionReader(file, max(f.Size-sampledBytes, sampledBytes), sampledBytes))
	return fmt.Append(hash.Sum(nil), f.Size), cmp.Or(headErr, tailErr)
}
