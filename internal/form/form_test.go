package form_test

import (
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/form"
)

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

func TestFieldsAreReadPastAFileThatIsNotKept(t *testing.T) {
	const part, fileBytes = "--cut\r\nContent-Disposition: form-data; name=", 64 << 20
	body := io.MultiReader(
		strings.NewReader(part+`"file"; filename="talk.mp3"`+"\r\n\r\n"), io.LimitReader(zeros{}, fileBytes),
		strings.NewReader("\r\n"+part+`"model"`+"\r\n\r\nlistener\r\n"+part+`"cut"`+"\r\n\r\nshort"))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	got := string(form.Fields("Multipart/Form-Data; boundary=cut", body))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; got != `{"@files":"1","model":"listener"}` || allocated > fileBytes/16 {
		t.Errorf("got %s, and allocated %d bytes", got, allocated)
	}
}

func TestEncodedForm(t *testing.T) {
	if got := string(form.Fields("application/x-www-form-urlencoded", strings.NewReader("n=1&text=a+b&n=2"))); got != `{"n":"2","text":"a b"}` {
		t.Errorf("got %s", got)
	}
}
