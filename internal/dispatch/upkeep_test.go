package dispatch

import (
	"strings"
	"testing"
	"time"

	"github.com/hibiken/asynq"
	"go.uber.org/zap"

	"github.com/sluice/sluice/backoff"
	"github.com/sluice/sluice/internal/testredis"
)

func TestOnlyTasksThatNobodyHasServedForADayFail(t *testing.T) {
	rdb := testredis.AnyClient(t)
	u := newUpkeep(New(rdb, zap.NewNop(), backoff.Jitter{}))
	u.settings.Types = []string{"ours"}
	tasks := []struct {
		id, kind string
		age      time.Duration
		fails    bool
	}{{"a", "theirs", 25 * time.Hour, true}, {"b", "ours", 25 * time.Hour, false}, {"c", "theirs", 23 * time.Hour, false}}
	for _, task := range tasks {
		if _, err := asynq.NewClientFromRedisClient(rdb).Enqueue(asynq.NewTask(task.kind, nil), asynq.TaskID(task.id)); err != nil {
			t.Fatal(err)
		}
		rdb.HSet(t.Context(), "asynq:{default}:t:"+task.id, "pending_since", time.Now().Add(-task.age).UnixNano())
	}
	for round := range 2 {
		rdb.Del(t.Context(), "asynq:queues")
		if err := u.maintain(t.Context(), "default"); err != nil {
			t.Fatal(err)
		}
		for _, task := range tasks {
			info, err := asynq.NewInspectorFromRedisClient(rdb).GetTaskInfo("default", task.id)
			if err != nil {
				t.Fatal(err)
			}
			if failed := info.State == asynq.TaskStateArchived && strings.Contains(info.LastErr, "no worker"); failed != (task.fails && round == 1) {
				t.Errorf("round %d: %s is %s: %s", round, task.id, info.State, info.LastErr)
			}
		}
	}
}
