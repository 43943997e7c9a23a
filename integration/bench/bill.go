package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

var billScenario = scenario{
	"bill", "800 streams, half through a gateway: a fifth with no usage, a tenth left early; 2 workers killed, and Redis away for 5 s", 3, bill,
}

// readUntil calls the gateway, and leaves at the first line that has a word. It reports whether that line came.
func readUntil(g rig.Gateway, body mockapi.ChatBody, word string) bool {
	data, _ := json.Marshal(body)
	req, _ := http.NewRequest(http.MethodPost, g.URL+rig.ChatPath, bytes.NewReader(data))
	req.Header = http.Header{"Authorization": {"Bearer " + rig.Token}, "Sluice-Tenant": {body.Account}}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return false
	}
	defer func() { _ = resp.Body.Close() }()
	for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
		if strings.Contains(lines.Text(), word) {
			return true
		}
	}
	return false
}

// callGateway makes calls at a steady pace, each on an account of its own. It returns the accounts whose usage has surely passed the gateway.
func callGateway(g rig.Gateway, bodies []mockapi.ChatBody) (seen []string) {
	var mu sync.Mutex
	var callers sync.WaitGroup
	for i, body := range bodies {
		callers.Go(func() {
			if i%5 == 1 {
				readUntil(g, body, "content")
			} else if readUntil(g, body, "[DONE]") && !body.Silent {
				mu.Lock()
				defer mu.Unlock()
				seen = append(seen, body.Account)
			}
		})
		time.Sleep(60 * time.Millisecond)
	}
	callers.Wait()
	return seen
}

func bill(t *trial) {
	const calls = 800
	server := testredis.Start(t, "--appendonly", "yes")
	f, chat := rig.NewChatFleet(t, server.URL(), "dialect: openai, limits: [{name: budget, spend: 100/month}, {name: requests, rate: 35/s, burst: 5}]")
	f.AddWorkers(2)
	gateway := f.AddGateway()
	random := rand.New(rand.NewPCG(1, 21))
	bodies := make([]mockapi.ChatBody, calls)
	for i := range bodies {
		bodies[i] = mockapi.NewChatBody(fmt.Sprint("call-", i), 20+random.IntN(380))
		bodies[i].Millis, bodies[i].Silent = 1500, i%5 == 0
	}
	for _, body := range bodies[:calls/2] {
		f.EnqueueChat(body)
	}
	usageSeen := make(chan []string, 1)
	go func() { usageSeen <- callGateway(gateway, bodies[calls/2:]) }()

	time.Sleep(4 * time.Second)
	f.Workers[0].Kill()
	time.Sleep(4 * time.Second)
	server.Kill()
	time.Sleep(5 * time.Second)
	server.Restart()
	time.Sleep(4 * time.Second)
	f.Workers[1].Kill()
	f.AddWorkers(1)

	seen, books, bills := <-usageSeen, f.SettledBooks(3*time.Minute), chat.Bills()
	wrong := map[string]bool{}
	for account, owed := range bills {
		if books.Estimated[account] == 0 && books.ByTenant[account] != owed {
			wrong[account] = true
		}
	}
	for _, account := range seen {
		if books.ByTenant[account] != bills[account] {
			wrong[account] = true
		}
	}
	t.note("the API's bill", float64(chat.Total())/1e9, "")
	t.percent("the ledger's distance from that", math.Abs(float64(books.Total)/float64(chat.Total())-1)).atMost(5)
	t.count("calls that were estimated", len(books.Estimated))
	t.count("other calls that were not charged exactly", len(wrong)).atMost(0)
	t.count("billionths between the budget and the ledger", int(max(books.Spent-books.Total, books.Total-books.Spent))).atMost(0)
}
