package line

import (
	"strings"
	"testing"
)

func TestATaskRefComesBackAsItWas(t *testing.T) {
	const id = "00509f6f-ae0c-4b99-8439-1a5fb4453690"
	usual := TaskRef{defaultQueue, id}.encode()
	if want := "*AFCfb64MS5mEORpftEU2kA"; usual != want {
		t.Errorf("the usual task is stored as %q, want %q", usual, want)
	}
	ids := []string{id, strings.ToUpper(id), "{" + id + "}", "urn:uuid:" + id, strings.ReplaceAll(id, "-", ""), usual, usual[1:], "-", "a:b*c d", "\xff"}
	for _, queue := range []string{defaultQueue, "Default", "a:b", "a*b", "a b"} {
		for _, id := range ids {
			ref := TaskRef{queue, id}
			stored := ref.encode()
			if got := decodeTask(stored); got != ref || stored == "-" || strings.Contains(stored, " ") {
				t.Errorf("%q is stored as %q, and comes back as %q", ref, stored, got)
			}
		}
	}
}
