package results

import (
	"bytes"
	"errors"
	"os"
)

// Replaced is the file beside an output that keeps the answers which no row wants. It is opened only for a line.
type Replaced struct {
	Out  string
	file *os.File
}

// Append adds a line.
func (r *Replaced) Append(line []byte) (err error) {
	if r.file == nil {
		r.file, err = os.OpenFile(r.Out+ReplacedEnding, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
		if err != nil {
			return err
		}
	}
	_, err = r.file.Write(append(bytes.TrimRight(line, "\r\n"), '\n'))
	return err
}

// Close returns once the lines are on the disk.
func (r *Replaced) Close() error {
	if r.file == nil {
		return nil
	}
	return errors.Join(r.file.Sync(), r.file.Close())
}
