package batch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/limit"
)

func TestCallsSinceTheLastSaveAreCharged(t *testing.T) {
	const answered = `{"response":{"body":{"usage":{"total_tokens":7}}}}` + "\n"
	shared := strings.Repeat(`{"response":{},"packed":3}`+"\n", 3) + `{"response":{},"duplicate_of":"a"}` + "\n"
	out := filepath.Join(t.TempDir(), "out")
	if err := os.WriteFile(out, []byte(answered+answered+`{"response":null}`+"\n"+shared+answered+answered[:20]), 0o600); err != nil {
		t.Fatal(err)
	}
	cost, err := (&state{path: out + ".state", Written: new(int64(len(answered)))}).unsaved()
	if err != nil || cost[limit.UnitRequests] != 3 || cost["tokens"] != 14 {
		t.Fatalf("got %v, %v", cost, err)
	}
}
