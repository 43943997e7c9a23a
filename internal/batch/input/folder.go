package input

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	slashed "path"
	"path/filepath"
	"slices"
	"strings"
)

// folderColumns are those of a folder's rows: a file's path under the folder, and its last part.
var folderColumns = []string{pathColumn, "name"}

const pathColumn = "path"

// clutter is what systems leave in folders, besides hidden files.
var clutter = []string{"thumbs.db", "desktop.ini", "__macosx"}

func (in *Input) listFolder(s Source) (err error) {
	t := in.sheet
	t.header, t.columns = folderColumns, folderColumns
	if lacks := t.lacks(emptyRow(t.columns)); len(lacks) > 0 {
		return fmt.Errorf("a folder's rows have the columns path and name, and not %q", lacks)
	}
	own := slices.Concat(s.Own, s.Secret)
	if s.Save != nil && s.Save.Bucket == "" {
		root := cmp.Or(s.Save.Root, ".")
		if isAmong(statAll([]string{root}), statAll([]string{s.Path})[0]) {
			return fmt.Errorf("the saved files would be taken for input by the next run; save them in a folder of their own, such as %s", filepath.Join(s.Path, "out"))
		}
		own = append(own, root)
	}
	in.paths, err = filesUnder(s.Path, own)
	return err
}

// filesUnder returns the paths of the files under a folder, in order. It leaves out hidden ones, and the run's own.
func filesUnder(folder string, own []string) (paths []string, err error) {
	skipped := statAll(own)
	err = fs.WalkDir(os.DirFS(folder), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		info, _ := os.Stat(filepath.Join(folder, path)) // a link that leads nowhere gets a row, which says so
		isSkipped := isHidden(entry.Name()) || slices.Contains(clutter, strings.ToLower(entry.Name())) || isAmong(skipped, info)
		switch {
		case isSkipped && entry.IsDir():
			return fs.SkipDir
		case !isSkipped && (info == nil || !info.IsDir()):
			paths = append(paths, path)
		}
		return nil
	})
	if err == nil && len(paths) == 0 {
		return nil, errors.New("the folder has no files")
	}
	return paths, err
}

// folderRows gives a row for each file. Its path is its custom_id, so a file that is added changes no other row.
func folderRows(t *sheet, paths []string) func() (*Row, error) {
	n := 0
	return func() (*Row, error) {
		if n == len(paths) {
			return nil, io.EOF
		}
		path := paths[n]
		n++
		r := t.rowOf(n, []string{path, slashed.Base(path)})
		r.Payload.CustomID = strings.ToValidUTF8(path, "\uFFFD")
		return r, nil
	}
}
