package timers

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

func TestTheDocsGiveEachTimersValue(t *testing.T) {
	page, err := os.ReadFile("../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	for name, value := range map[string]time.Duration{
		"Lateness": Lateness, "PullLead": PullLead, "Horizon": Horizon, "MaxSleep": MaxSleep, "JournalFrom": JournalFrom,
		"PullEvery": PullEvery, "OfferLasts": OfferLasts, "FullPullEvery": FullPullEvery, "PullerGone": PullerGone,
		"Unserved": Unserved, "BlameEvery": BlameEvery, "DeadlineLead": DeadlineLead, "LastChance": LastChance,
		"SlotLease": SlotLease, "ShortSlotLease": ShortSlotLease, "RetakeWithin": RetakeWithin,
		"TaskLease": TaskLease, "HeartbeatEvery": HeartbeatEvery, "MaxHeartbeatGap": MaxHeartbeatGap,
		"StrandedAfter": StrandedAfter, "DeadAfter": DeadAfter, "LateEnding": LateEnding, "RunKnown": RunKnown,
	} {
		row := fmt.Sprintf("| `%s` | %v |", name, value)
		if !strings.Contains(string(page), row) {
			t.Errorf("the table of timers has no row %q", row)
		}
	}
}
