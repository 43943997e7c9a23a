package parts

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/batch/batchapi"
	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/httptask"
)

// fill keeps a queue as full as it offers, at a provider that counts some factor of each size, until 200 parts have ended.
// It returns the mean share of the cap that was queued when a part ended.
func fill(t *testing.T, q *Queue, limit int64, factor float64, namesCap bool, random *rand.Rand) (use float64, refusals int) {
	var running []int64
	var queued int64
	now := time.Now()
	for range 200 {
		for offer := q.Offer(queued, now); offer.Most > 0 && offer.Most >= offer.Least; offer = q.Offer(queued, now) {
			size := min(offer.Most, 100*limit)
			if float64(queued+size)*factor <= float64(limit) {
				running, queued = append(running, size), queued+size
				q.Taken(queued, now)
				continue
			}
			if refusals++; refusals > 1000 {
				t.Fatal("it never learns")
			}
			if namesCap {
				q.Cap = limit
			}
			q.Refused(size, queued, now)
		}
		use += float64(queued) * factor / float64(limit) / 200
		i := random.IntN(len(running))
		q.Ended(running[i], int64(float64(running[i])*factor), now)
		queued, running = queued-running[i], append(running[:i], running[i+1:]...)
	}
	return use, refusals
}

func TestAQueueIsKeptNearlyFullWithFewRefusals(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		limit, factor, namesCap := 20_000+random.Int64N(2_000_000), 0.3+2*random.Float64(), seed%2 == 0
		use, refusals := fill(t, &Queue{}, limit, factor, namesCap, random)
		if use < 0.75 || refusals > 30 || namesCap && (use < 0.85 || refusals > 6) {
			t.Errorf("seed %d: %.2f of the cap was used, with %d refusals", seed, use, refusals)
		}
	}
}

func TestAQueueRecoversAtOnceFromOthersUse(t *testing.T) {
	q, now := &Queue{Cap: 100_000}, time.Now()
	for size := int64(50_000); size > 10; size = q.Offer(0, now).Most {
		if !q.Refused(size, 0, now) {
			t.Fatalf("a part of %d is taken to be too large", size)
		}
	}
	queued := int64(0)
	for range 40 {
		queued += q.Offer(queued, now).Most
		q.Taken(queued, now)
	}
	if queued != 98_000 {
		t.Errorf("%d are queued", queued)
	}
}

func TestALedgerIsReadAsItWasWritten(t *testing.T) {
	out := filepath.Join(t.TempDir(), "out")
	written, _ := Load(out)
	tries := Tries{{{Sum: input.Digest{1}}, {input.Digest{2}, 12}}, {{Sum: input.Digest{3}}}}
	written.Parts = []*Part{{Stage: Creating, Handle: batchapi.Handle{Calls: 2}, Shares: []Share{{Calls: 2, Most: 7}}, Tries: tries}}
	if err := written.Save(); err != nil {
		t.Fatal(err)
	}
	if read, err := Load(out); err != nil || !reflect.DeepEqual(read, written) || read.Reserved() != 7 {
		t.Errorf("it is read as %+v: %v", read, err)
	}
	text, _ := os.ReadFile(written.Path)
	for _, edit := range [][3]string{{"creating", "sent", "the stage of part 1"}, {"creating", "running", "not whole"}, {"-12", "-x", "names no row"}, {": 3", ": 4", "later release"}} {
		_ = os.WriteFile(written.Path, []byte(strings.Replace(string(text), edit[0], edit[1], 1)), 0o600)
		if _, err := Load(out); err == nil || !strings.Contains(err.Error(), edit[2]) {
			t.Errorf("with %s: %v", edit[1], err)
		}
	}
}

func TestASpooledRowKeepsItsBytes(t *testing.T) {
	spool, err := NewSpool()
	if err != nil {
		t.Fatal(err)
	}
	defer spool.Close()
	row := input.Row{Line: 3, Sum: input.Digest{9}, Metadata: []byte(`{"a": "<b>"}`), Payload: httptask.Payload{CustomID: "é<", URL: "/x", Body: []byte("{ \"a\":\n\"&\" }")}}
	_, _ = spool.Add(input.Row{})
	place, _ := spool.Add(row)
	if read, err := spool.Row(place); err != nil || !reflect.DeepEqual(*read, row) {
		t.Errorf("it is read as %+v: %v", read, err)
	}
}
