package table

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/httptask"
)

// recordWriter writes JSON Lines, which the next batch reads as records.
type recordWriter struct {
	out *bufio.Writer
	// keys has each column's name as JSON.
	keys []string
}

func newRecordWriter(to io.Writer, header []string) *recordWriter {
	w := &recordWriter{out: bufio.NewWriter(to)}
	for i, name := range header {
		if strings.TrimSpace(name) == "" {
			name = unique(header, fmt.Sprint("column_", i+1))
		}
		w.keys = append(w.keys, httptask.Quoted(name))
	}
	return w
}

func (w *recordWriter) write(cells []*input.Cell, lacksAnswer bool) error {
	var members []string
	for i, cell := range cells {
		isReserved := w.keys[i] == `"`+input.FailedField+`"`
		switch {
		case cell == nil || isReserved || i == len(cells)-1 && cell.Text == "":
		case cell.JSON != "":
			members = append(members, w.keys[i]+":"+cell.JSON)
		default:
			members = append(members, w.keys[i]+":"+httptask.Quoted(cell.Text))
		}
	}
	if lacksAnswer {
		members = append(members, `"`+input.FailedField+`":true`)
	}
	// A value from an answer's text may have line breaks.
	var line bytes.Buffer
	if err := json.Compact(&line, []byte("{"+strings.Join(members, ",")+"}")); err != nil {
		return err
	}
	_, err := w.out.Write(append(line.Bytes(), '\n'))
	return err
}

func (w *recordWriter) end() error { return w.out.Flush() }
