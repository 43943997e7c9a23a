package pack

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/batch/input"
	"github.com/sluice/sluice/internal/httptask"
)

func itemAt(url, tenant, body string) *Item {
	return ItemOf(&input.Row{Payload: httptask.Payload{CustomID: body, URL: url, Tenant: tenant, Body: []byte(body)}})
}

func item(body string) *Item { return itemAt("/v1/embeddings", "", body) }

func replyOf(status int, body string) httptask.Result {
	return httptask.Result{Response: &httptask.Response{StatusCode: status, Body: []byte(body)}, Spend: "1"}
}

func TestOnlyOtherwiseEqualRequestsShareACall(t *testing.T) {
	first := item(`{"model": "m", "input": "a"}`)
	for _, body := range []string{`{"input":"b","model":"m"}`, `{"model": "m", "input": ["b"]}`} {
		if item(body).Kind != first.Kind {
			t.Errorf("%s is kept apart", body)
		}
	}
	for _, other := range []*Item{
		item(`{"model": "n", "input": "a"}`), item(`{"model": "m", "input": "a", "dimensions": 8}`), item(`{"model": "m", "input": [1, 2]}`),
		itemAt("/v1/embeddings", "acme", `{"model": "m", "input": "a"}`), itemAt("/v2/embeddings", "", `{"model": "m", "input": "a"}`),
	} {
		if other.Kind == first.Kind {
			t.Errorf("%+v shares a call", other.payload)
		}
	}
	for _, body := range []string{`{"input": ["a", "b"]}`, `{"input": []}`, `{"input": null}`, `{}`, `null`, `[]`} {
		if item(body) != nil {
			t.Errorf("%s is taken for one input", body)
		}
	}
	if itemAt("/v1/responses", "", `{"input": "a"}`) != nil {
		t.Error("a prompt is taken for a text to embed")
	}
}

func TestEachRowHasItsOwnEmbeddingAndItsShare(t *testing.T) {
	items := []*Item{item(`{"model": "m", "input": "<one>"}`), item(`{"model": "m", "input": ["a text of 24 bytes, this"]}`)}
	if got := string(Join(items).Body); got != `{"input":["<one>","a text of 24 bytes, this"],"model":"m"}` {
		t.Errorf("the call is %s", got)
	}
	each := Split(items, replyOf(200, `{"data":[{"index":1,"embedding":[2]},{"index":0,"embedding":[1]}],"model":"m","usage":{"prompt_tokens":9}}`), 1e9)
	for i, want := range []string{
		`{"data":[{"embedding":[1],"index":0}],"model":"m","usage":{"prompt_tokens":2}} 0.25`,
		`{"data":[{"embedding":[2],"index":0}],"model":"m","usage":{"prompt_tokens":7}} 0.75`,
	} {
		if got := string(each[i].Response.Body) + " " + string(each[i].Spend); got != want {
			t.Errorf("row %d has %s", i, got)
		}
	}
}

func TestGeminiHasItsOwnRouteForSeveralInputs(t *testing.T) {
	one := itemAt("/v1beta/models/e:embedContent", "", `{"content":{"parts":[{"text":"a"}]}}`)
	call := Join([]*Item{one, one})
	request := `{"content":{"parts":[{"text":"a"}]},"model":"models/e"}`
	if call.URL != "/v1beta/models/e:batchEmbedContents" || string(call.Body) != `{"requests":[`+request+","+request+"]}" || one.MostRows(64<<20) != 100 {
		t.Errorf("the call is %s %s", call.URL, call.Body)
	}
	each := Split([]*Item{one, one}, replyOf(200, `{"embeddings":[{"values":[1]},{"values":[2]}]}`), 0)
	if got := string(each[1].Response.Body); got != `{"embedding":{"values":[2]}}` {
		t.Errorf("the second row has %s", got)
	}
}

func TestAReplyThatDoesNotFitItsRowsIsNotSplit(t *testing.T) {
	items := []*Item{item(`{"input": "a"}`), item(`{"input": "b"}`)}
	for _, data := range []string{`[{"index":0}]`, `[{"index":0},{"index":0}]`, `[{"index":0},{"index":2}]`, `[{"index":0},null]`, `"none"`} {
		if Split(items, replyOf(200, `{"data":`+data+`}`), 0) != nil {
			t.Errorf("%s is split", data)
		}
	}
	if Split(items, replyOf(400, `{}`), 0) != nil || Split(items, httptask.Failed(httptask.RequestFailed, "no reply"), 0) != nil {
		t.Error("a failure that may be one input's is given to all")
	}
	if len(Split(items, replyOf(404, `{}`), 0)) != 2 {
		t.Error("a model that is not found is tried again")
	}
}

func TestSharesAddUpExactly(t *testing.T) {
	random := rand.New(rand.NewPCG(26, 1))
	for range 200 {
		items := make([]*Item, 1+random.IntN(50))
		for i := range items {
			items[i] = &Item{Tokens: 1 + random.Int64N(1<<random.IntN(24))}
		}
		amount, sum := random.Int64N(1<<random.IntN(63)), int64(0)
		shares := Shares(amount, items)
		for _, share := range shares {
			sum += share
		}
		if sum != amount || slices.Min(shares) < 0 {
			t.Fatalf("%d is split as %v", amount, shares)
		}
	}
}
