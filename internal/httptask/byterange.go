package httptask

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/secret"
)

// byteRange is one range of a Range header. With no first, it is a reply's last bytes, and last is how many.
type byteRange struct{ first, last int64 }

// open stands for a bound that a range leaves out.
const open = -1

var (
	oneRange     = regexp.MustCompile(`(?i)^bytes=\s*(\d{0,18})-(\d{0,18})$`)
	contentRange = regexp.MustCompile(`^bytes (\d{1,18})-(\d{1,18})/(\d+|\*)$`)
)

// asksForBytes is false for a Range in another unit, by which some APIs page.
func asksForBytes(header http.Header) bool {
	return strings.Contains(strings.ToLower(strings.Join(header["Range"], ",")), "bytes")
}

func bound(digits string) int64 {
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil {
		return open
	}
	return n
}

func parseRange(header http.Header) (r byteRange, single bool) {
	found := oneRange.FindStringSubmatch(strings.Join(header["Range"], ","))
	if found == nil {
		return r, false
	}
	r = byteRange{bound(found[1]), bound(found[2])}
	return r, r != byteRange{open, open} && (r.last == open || r.first <= r.last)
}

func (r byteRange) widened(margin int64) byteRange {
	if r.first != open {
		r.first = max(r.first-margin, 0)
	}
	if r.last != open {
		r.last += margin
	}
	return r
}

func (r byteRange) String() string {
	switch {
	case r.first == open:
		return fmt.Sprintf("bytes=-%d", r.last)
	case r.last == open:
		return fmt.Sprintf("bytes=%d-", r.first)
	}
	return fmt.Sprintf("bytes=%d-%d", r.first, r.last)
}

// cut masks the reply to a wider range, and cuts it down to this one. It reports false for a reply that it cannot read.
func (r byteRange) cut(resp *http.Response, secrets secret.Set) bool {
	found := contentRange.FindStringSubmatch(resp.Header.Get("Content-Range"))
	if found == nil || isEncoded(resp.Header) {
		return false
	}
	got, size := byteRange{bound(found[1]), bound(found[2])}, found[3]
	part := byteRange{max(r.first, got.first), got.last}
	if r.first == open {
		part.first = max(got.last+1-r.last, got.first)
	} else if r.last != open {
		part.last = min(r.last, got.last)
	}
	resp.ContentLength = max(part.last+1-part.first, 0)
	resp.Header.Set("Content-Length", strconv.FormatInt(resp.ContentLength, 10))
	resp.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%s", part.first, part.last, size))
	resp.Header.Del("Content-Md5")
	resp.Header.Del("Content-Digest")
	if resp.ContentLength == 0 {
		resp.StatusCode = http.StatusRequestedRangeNotSatisfiable
		resp.Header.Set("Content-Range", "bytes */"+size)
	}
	masked := secrets.Stream(resp.Body, true)
	ReadThrough(resp, io.MultiReader(skipped{masked, part.first - got.first}, io.LimitReader(masked, resp.ContentLength), skipped{masked, got.last - part.last}))
	return true
}

// skipped is an empty reader that discards so many bytes of another.
type skipped struct {
	from  io.Reader
	bytes int64
}

func (s skipped) Read([]byte) (int, error) {
	if _, err := io.CopyN(io.Discard, s.from, s.bytes); err != nil {
		return 0, err
	}
	return 0, io.EOF
}
