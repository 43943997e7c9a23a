package rig

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hibiken/asynq"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/script"
	"github.com/sluice/sluice/internal/testredis"
)

// ChatPath is where a Chat answers as OpenAI does.
const ChatPath = "/v1/chat/completions"

// NewChatFleet is NewFleet for an API that streams and bills. The config has that API's prices.
func NewChatFleet(t testredis.T, redisURL, settings string) (*Fleet, *mockapi.Chat) {
	t.Helper()
	f, chat := NewFleet(t, redisURL, mockapi.Quota{}, ""), mockapi.StartChat()
	t.Cleanup(chat.Close)
	f.Config = WriteFile(t, "sluice.yaml", fmt.Sprintf("apis:\n  api: {base_url: %q, %s, %s}\n", chat.URL, mockapi.ChatPrices, settings))
	return f, chat
}

// ChatPayload is the HTTP task for a body. Its account is its tenant.
func ChatPayload(body mockapi.ChatBody) []byte {
	raw, _ := json.Marshal(body)
	return httptask.Payload{URL: ChatPath, Tenant: body.Account, Body: raw}.Encode()
}

// EnqueueChat sends one such task with asynq's own client.
func (f *Fleet) EnqueueChat(body mockapi.ChatBody) {
	f.t.Helper()
	_, err := asynq.NewClientFromRedisClient(f.Redis).Enqueue(asynq.NewTask("http:api", ChatPayload(body)))
	Must(f.t, err)
}

// Books is what Sluice says that the calls have cost, in billionths.
type Books struct {
	// Spent and Reserved are those of the policy's first limit, which is a budget.
	Spent, Reserved int64
	// Total is the ledger's. ByTenant has this month's sums, and Estimated the parts of those that are estimates.
	Total               int64
	ByTenant, Estimated map[string]int64
}

// Books reads the budget and the ledger.
func (f *Fleet) Books() Books {
	f.t.Helper()
	ctx := context.Background()
	status, err := f.Limiter().Status(ctx, limit.Request{})
	Must(f.t, err)
	budget := status.Levels[0]
	b := Books{Spent: budget.Used - budget.Reserved, Reserved: budget.Reserved, ByTenant: map[string]int64{}, Estimated: map[string]int64{}}
	b.Total, _ = f.Redis.HGet(ctx, script.LinePrefix("api")+"spend", "total").Int64() // a missing one is 0
	for field, stored := range f.Redis.HGetAll(ctx, script.RecordsPrefix("api")+"ledger:"+limit.MonthOf(time.Now())).Val() {
		amount, _ := strconv.ParseInt(stored, 10, 64) // the script wrote it
		tenant, rest, isTenants := strings.Cut(field, " ")
		if strings.HasSuffix(rest, " estimated") {
			b.Estimated[tenant] += amount
		} else if isTenants {
			b.ByTenant[tenant] += amount
		}
	}
	return b
}

// SettledBooks waits until no call is in flight or waits to be.
func (f *Fleet) SettledBooks(within time.Duration) (b Books) {
	f.t.Helper()
	testredis.Eventually(f.t, within, "every call is settled", func() bool {
		queue, err := asynq.NewInspectorFromRedisClient(f.Redis).GetQueueInfo("default")
		idle := err != nil || queue.Pending+queue.Active+queue.Scheduled+queue.Retry == 0 // with no task there is no queue
		b = f.Books()
		return idle && b.Reserved == 0
	})
	return b
}
