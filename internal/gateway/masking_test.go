package gateway_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestKeyIsMaskedInAnyRange(t *testing.T) {
	padding := strings.Repeat(".", 1000)
	s := start(t, "", "", func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(padding+apiKey+padding))
	})
	masked := padding + "[redacted]#######" + padding
	for asked, want := range map[string]string{
		"1003-1008": masked[1003:1009], "0-1004": masked[:1005], "1010-": masked[1010:], "-1005": masked[len(masked)-1005:], "2000-9999": masked[2000:],
	} {
		got := s.send("GET", "/proxy/api/x", "", "Range", "bytes="+asked)
		if got.status != 206 || got.body != want {
			t.Errorf("%s: got %d %q", asked, got.status, got.body)
		}
	}
	if got := s.send("GET", "/proxy/api/x", "", "Range", "bytes=5-9").header.Get("Content-Range"); got != fmt.Sprint("bytes 5-9/", len(masked)) {
		t.Errorf("the range is %s", got)
	}
	s.expect(s.send("GET", "/proxy/api/x", "", "Range", "bytes=2020-"), 416, "")
	s.expect(s.send("GET", "/proxy/api/x", "", "Range", "bytes=1000-1005,1006-1020"), 200, masked)
	s.expect(s.send("GET", s.submit(`{"url":"/x","headers":{"Range":"bytes=1003-1008"}}`)+"?wait=30", ""), 200, `"body":"dacted"`)
}

func TestKeyIsMaskedInACompressedReply(t *testing.T) {
	s := start(t, "", "", func(w http.ResponseWriter, r *http.Request) {
		var packed strings.Builder
		packer := gzip.NewWriter(&packed)
		_, _ = io.WriteString(packer, "the key is "+apiKey)
		_ = packer.Close()
		w.Header().Set("Content-Encoding", strings.TrimPrefix(r.URL.Path, "/base/"))
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(packed.String()))
	})
	for _, asked := range []string{"", "bytes=0-", "bytes=3-9"} {
		s.expect(s.send("GET", "/proxy/api/gzip", "", "Range", asked, "Accept-Encoding", "gzip"), 200, "the key is [redacted]")
	}
	s.expect(s.send("GET", "/proxy/api/br", ""), 502, "")
}
