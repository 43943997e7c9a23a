package results

import (
	"path/filepath"
	"testing"
)

func TestFailedSyncIsNeverTakenForDone(t *testing.T) {
	o := &File{Path: filepath.Join(t.TempDir(), "out")}
	if err := o.Open(0); err != nil {
		t.Fatal(err)
	}
	o.size = 10
	_ = o.file.Close()
	if first, second := o.Sync(), o.Sync(); first == nil || second == nil || o.failure == nil {
		t.Fatalf("got %v, then %v", first, second)
	}
}
