package parts

import (
	"bufio"
	"encoding/json"
	"os"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/scratch"
)

// Spool keeps rows on the disk, since they are needed in any order: as parts have room, and as results come.
type Spool struct {
	file *os.File
	out  *bufio.Writer
	size int64
}

// Place is where a row is in a spool. Its body follows the rest, exactly as it was given.
type Place struct {
	at         int64
	head, body int32
}

// NewSpool returns an empty one.
func NewSpool() (*Spool, error) {
	file, err := scratch.New()
	return &Spool{file: file, out: bufio.NewWriterSize(file, 64<<10)}, err
}

// Close removes the rows.
func (s *Spool) Close() { scratch.Discard(s.file) }

// Add keeps a row that has no fault.
func (s *Spool) Add(r input.Row) (Place, error) {
	body := r.Payload.Body
	r.Payload.Body = nil
	head, err := json.Marshal(spooled{r, r.Metadata})
	if err != nil {
		return Place{}, err
	}
	place := Place{s.size, int32(len(head)), int32(len(body))}
	s.size += int64(len(head) + len(body))
	_, _ = s.out.Write(head) // the next write reports any error
	_, err = s.out.Write(body)
	return place, err
}

// spooled is a row whose metadata JSON leaves as it is.
type spooled struct {
	input.Row
	Metadata []byte
}

// Row reads one back.
func (s *Spool) Row(p Place) (*input.Row, error) {
	if err := s.out.Flush(); err != nil {
		return nil, err
	}
	text := make([]byte, p.head+p.body)
	if _, err := s.file.ReadAt(text, p.at); err != nil {
		return nil, err
	}
	var read spooled
	err := json.Unmarshal(text[:p.head], &read)
	read.Row.Metadata, read.Payload.Body = read.Metadata, text[p.head:]
	return &read.Row, err
}
