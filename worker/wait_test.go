package worker_test

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
	"github.com/sluice/sluice/worker"
)

func TestManyWaitsShareTheirCommands(t *testing.T) {
	t.Parallel()
	const waits, looks = 600, 4
	rdb := testredis.Start(t).Client()
	client := worker.NewClient(rdb, worker.ClientOptions{})
	var waiting sync.WaitGroup
	for i := range waits {
		id := strconv.Itoa(i)
		_, err := client.Enqueue(t.Context(), worker.Task{Type: "t"}, asynq.TaskID(id))
		rig.Must(t, err)
		waiting.Go(func() {
			_, err := client.Wait(t.Context(), "", id)
			if failed := errors.As(err, new(*worker.TaskError)); i == 0 && !errors.Is(err, asynq.ErrTaskNotFound) || i > 0 && !failed {
				t.Errorf("task %d ended in %v", i, err)
			}
		})
	}
	calls := func(command string) int {
		stats := rdb.InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_"+command)
		n, _ := strconv.Atoi(strings.TrimPrefix(strings.Split(stats, ",")[0], "calls="))
		return n
	}
	testredis.Eventually(t, time.Minute, "several looks pass with no task read alone", func() bool {
		alone, together := calls("hget"), calls("zmscore")
		testredis.Eventually(t, time.Minute, "the watch looks", func() bool { return calls("zmscore") >= together+4*looks })
		return calls("hget") == alone
	})
	inspector := asynq.NewInspectorFromRedisClient(rdb)
	rig.Must(t, inspector.DeleteTask("default", "0"))
	_, err := inspector.ArchiveAllPendingTasks("default")
	rig.Must(t, err)
	waiting.Wait()
}
