package input

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/tidwall/gjson"
)

// Error is a fault in the files or the call, for which nothing was sent.
type Error struct{ error }

// Errorf returns an Error.
func Errorf(format string, args ...any) error { return Error{fmt.Errorf(format, args...)} }

// Row is one request of the input.
type Row struct {
	// Line is its number in the input, which counts in a Unit such as "line".
	Line     int
	Unit     string
	Payload  httptask.Payload
	Metadata json.RawMessage
	// Unread has the names of a line's fields that are not sent.
	Unread []string
	// cells are those of a sheet's row, and record is a record's object.
	cells  []string
	record gjson.Result
	// LeftOut is set for a row that an earlier batch has failed. It is not sent.
	LeftOut bool
	// Local has its files and the cells of its file's name, and prints stands for what those files hold.
	Local  httptask.Local
	prints [][]byte
	// Fault is why the row cannot be sent, if it cannot.
	Fault error

	// Key stands for the custom_id, and Sum for the whole row. A bad row may
	// have no custom_id of its own, so its key is its sum.
	Key, Sum Digest
	// Request stands for only what is sent.
	Request Digest
}

// Place says where the row is in the input.
func (r *Row) Place() string { return r.Unit + " " + strconv.Itoa(r.Line) }

// DropCells lets go of what only a table needs.
func (r *Row) DropCells() { r.cells, r.record = nil, gjson.Result{} }

// Digest stands for some bytes.
type Digest [12]byte

// DigestOf returns the digest of some parts, in their order.
func DigestOf(parts ...[]byte) Digest {
	hash := sha256.New()
	for _, part := range parts {
		hash.Write(strconv.AppendInt(nil, int64(len(part)), 10))
		hash.Write(part)
	}
	return Digest(hash.Sum(nil))
}

func (d Digest) String() string { return hex.EncodeToString(d[:]) }

// identify names the nth row of its file. Blank lines are not counted, so they
// change no name.
func (r *Row) identify(n int) {
	if r.Payload.CustomID == "" {
		r.Payload.CustomID = "auto-" + strconv.Itoa(n)
	}
	if r.Fault != nil {
		r.reject(r.Fault)
		return
	}
	r.Key, r.Sum = DigestOf([]byte(r.Payload.CustomID)), DigestOf(append([][]byte{r.Payload.Encode(), r.Metadata}, r.prints...)...)
	nameless := r.Payload
	nameless.CustomID = ""
	r.Request = DigestOf(append([][]byte{nameless.Encode()}, r.prints...)...)
}

func (r *Row) reject(fault error) {
	r.Fault, r.LeftOut = fault, false
	r.Sum = DigestOf(fmt.Appendf(nil, "%d %q %v", r.Line, r.Payload.CustomID, fault))
	r.Key = r.Sum
}
