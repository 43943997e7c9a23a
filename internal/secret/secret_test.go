package secret

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"
)

func setOf(key string) Set {
	return Set{}.With(http.Header{"Authorization": {"Bearer " + key}}, &url.URL{})
}

func TestKeyIsMaskedInEveryEscape(t *testing.T) {
	const key = "/Real/Key+0123456789abcdef=="
	var allEscaped strings.Builder
	for _, c := range key {
		fmt.Fprintf(&allEscaped, `\u%04X`, c)
	}
	for _, quoted := range []string{
		key, strings.ReplaceAll(key, "/", `\/`), strings.ReplaceAll(key, "/", `\\\/`), strings.ReplaceAll(key, "=", `\u003d`),
		allEscaped.String(), url.QueryEscape(key),
	} {
		text := `"50% of \\ ` + quoted + ` and ` + quoted + ` /Real/Ke"`
		if got := setOf(key).RedactText(text); got != `"50% of \\ [redacted] and [redacted] /Real/Ke"` {
			t.Errorf("%s became %s", text, got)
		}
		streamed, err := io.ReadAll(setOf(key).Stream(iotest.OneByteReader(strings.NewReader(text)), true))
		if want := strings.ReplaceAll(text, quoted, "[redacted]"+strings.Repeat("#", len(quoted)-10)); string(streamed) != want || err != nil || !json.Valid(streamed) {
			t.Errorf("%s was streamed as %s, %v", text, streamed, err)
		}
	}
}

func TestPlainWordIsLeftInAnAnswerUnlessQuotedAsACredential(t *testing.T) {
	const text = `anything goes with Bearer anything`
	if got := string(setOf("anything").RedactAnswer([]byte(text))); got != "anything goes with Bearer [redacted]" {
		t.Errorf("got %s", got)
	}
}

func TestSecretAmongAHeadersPartsIsStruckOut(t *testing.T) {
	for _, value := range []string{"sid=s3cr3t-value; lang=en", `OAuth oauth_token="s3cr3t-value", oauth_version="1.0"`, "Token token=s3cr3t-value"} {
		set := Set{}.With(http.Header{"Authorization": {value}}, &url.URL{})
		if got := set.RedactText("got s3cr3t-value in en"); got != "got [redacted] in en" {
			t.Errorf("%s: %s", value, got)
		}
	}
}
