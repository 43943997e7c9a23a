// Package batch turns a file of requests into a file of results, and resumes
// where an earlier run stopped. The calls are made by this process or by a
// fleet; the reading, feeding and writing are the same for both.
package batch

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strconv"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
)

// InputError is a fault in the files or the call, for which nothing was sent.
type InputError struct{ error }

func inputErrorf(format string, args ...any) error { return InputError{fmt.Errorf(format, args...)} }

// row is one request of the input.
type row struct {
	line     int
	payload  httptask.Payload
	metadata json.RawMessage
	// cells are those of a sheet's row. unread has the names of a line's fields that are not sent.
	cells, unread []string
	// local has its files and the cells of its file's name, and prints stands for what those files hold.
	local  httptask.Local
	prints [][]byte
	// asked is what it asks of the limiter, once it is being sent.
	asked limit.Request
	// reserved is the room that is kept for it under a MaxSpend.
	reserved int64
	// fault is why the row cannot be sent, if it cannot.
	fault error

	// key stands for the custom_id, and sum for the whole row. A bad row may
	// have no custom_id of its own, so its key is its sum.
	key, sum digest
}

type digest [12]byte

func digestOf(parts ...[]byte) digest {
	hash := sha256.New()
	for _, part := range parts {
		hash.Write(strconv.AppendInt(nil, int64(len(part)), 10))
		hash.Write(part)
	}
	return digest(hash.Sum(nil))
}

func (d digest) String() string { return hex.EncodeToString(d[:]) }

// identify names the nth row of its file. Blank lines are not counted, so they
// change no name.
func (r *row) identify(n int) {
	if r.payload.CustomID == "" {
		r.payload.CustomID = "auto-" + strconv.Itoa(n)
	}
	if r.fault != nil {
		r.reject(r.fault)
		return
	}
	r.key, r.sum = digestOf([]byte(r.payload.CustomID)), digestOf(append([][]byte{r.payload.Encode(), r.metadata}, r.prints...)...)
}

func (r *row) reject(fault error) {
	r.fault = fault
	r.sum = digestOf(fmt.Appendf(nil, "%d %q %v", r.line, r.payload.CustomID, fault))
	r.key = r.sum
}
