//go:build unix

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

// testdata/vN.json is the commands that rebuild a Redis in format version N. A
// worker and enqueue wrote it: the policy is paused, one tenant's rate is
// overridden, 3 calls have been made, and 7 tasks wait. Their delays
// were then moved to 2100, so only the line can bring them back. Bytes over 127
// are written as Latin-1.
func TestFormatVersion1StillDrains(t *testing.T) { storedDrains(t, "testdata/v1.json") }

func TestFormatVersion2StillDrains(t *testing.T) { storedDrains(t, "testdata/v2.json") }

func restore(t *testing.T, rdb redis.UniversalClient, path string) {
	data, err := os.ReadFile(path)
	rig.Must(t, err)
	var commands [][]string
	rig.Must(t, json.Unmarshal(data, &commands))
	for _, command := range commands {
		for i, word := range command {
			var raw []byte
			for _, r := range word {
				raw = append(raw, byte(r))
			}
			command[i] = string(raw)
		}
		testredis.Do(t, rdb, command...)
	}
}

func storedDrains(t *testing.T, path string) {
	t.Parallel()
	// With one slot, the calls reach the API in the order in which they were admitted.
	f := rig.NewFleet(t, testredis.AnyURL(t), mockapi.Quota{}, `limits: [{name: requests, rate: 4/s, burst: 1}, {name: one, concurrency: 1},
      {name: per-user, rate: 100/s, per: tenant}, {name: ever, rate: 1/366day, burst: 1000000}]`)
	restore(t, f.Redis, path)
	f.AddWorkers(1)
	status := f.Run("worker", "status")
	contains(t, status, "a pause: upgrading", "7 waiting", "3 admitted", "a & b")
	contains(t, f.Run("worker", "limit", "set", "api/per-user", "1/s", "--value", "a & b", "--if-absent"), "50/s")
	f.Run("worker", "resume", "api")
	var order []string
	for _, call := range f.AwaitCalls(7, patience).Calls {
		order = append(order, call.ID)
	}
	if want := []string{"urgent", "a1", "b1", "a2", "b2", "a3", "plain"}; !slices.Equal(order, want) {
		t.Errorf("served %v, want %v", order, want)
	}
	testredis.Eventually(t, patience, "only the override lasts", func() bool { return fmt.Sprint(lasting(t, f)) == "[sluice:v1:{api}:rules]" })
}
