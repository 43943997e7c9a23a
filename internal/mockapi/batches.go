package mockapi

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"time"
)

// BatchPrices is what a Batches charges, in a config's words. In a batch, a word of input costs 500 billionths, and an answer 5,000.
const BatchPrices = "prices: {m: {input: 1, output: 10, max_output: 10, tiers: {batch: 0.5}}, n: {input: 1, output: 10, max_output: 10, tiers: {batch: 0.5}}}"

// BatchKey is the only key that a Batches takes.
const BatchKey = "sk-batch-key-1234567890"

// BatchTerms is how a Batches behaves. The zero value has no cap, and ends each batch at once.
type BatchTerms struct {
	// Cap bounds the words that are queued for a model, or with Anthropic the requests. HidesCap leaves it out of a refusal.
	Cap      int
	HidesCap bool
	// MostRequests bounds one batch.
	MostRequests int
	// Takes is how long a batch runs. While IsHeld, none ends unless it is cancelled.
	Takes  time.Duration
	IsHeld bool
	// Credit is how many more requests are answered, if it is not nil.
	Credit *int
}

// BatchRecord is what a Batches has seen.
type BatchRecord struct {
	// Billed counts the answers to each prompt, and Bill is what they cost, in billionths.
	Billed map[string]int
	Bill   int64
	// Sizes has the requests of each batch that was queued. Refused counts the others.
	Sizes   []int
	Refused int
	// MostQueued is in the units of the cap. Kept counts the files, or with Anthropic the batches, that have not been deleted.
	MostQueued, Kept int
}

// Batches is the batch API of a dialect: openai, azure-openai or anthropic. It has the models m and n, and answers live calls too.
// A word is a token. Results come last first. The first word of a prompt may choose its fate:
//
//	refused   always gets a 400
//	invalid   fails its whole batch
//	flaky     gets a 500 the first time
//	expires   is left undone the first time, and its batch expires
//	missing   is left out of the results the first time; "lost" always is
//	unlisted  is billed and counted, but left out of the results, the first time
//	zero      has the status 0 the first time
//	blank     has a 200 with no body the first time
//	leak      is answered with the key
//
// Any other is answered with itself.
type Batches struct {
	*httptest.Server
	dialect string
	routes  *http.ServeMux

	mu      sync.Mutex
	terms   BatchTerms
	fault   func(w http.ResponseWriter, r *http.Request, next http.Handler)
	record  BatchRecord
	seen    map[string]int
	batches []*mockBatch
	files   map[string]mockFile
	made    int
}

type mockBatch struct {
	id, endpoint, inputFile string
	metadata                map[string]string
	requests                []batchRequest
	created                 time.Time
	// size is what it takes of the queue. faults has the JSON of the errors that have failed it.
	size   int
	faults []string

	succeeded                      int
	isCancelled, hasEnded, expired bool
	results                        []batchResult
}

type batchRequest struct {
	ID          string `json:"custom_id"`
	Method, URL string
	Body        json.RawMessage
	Params      json.RawMessage
}

type batchBody struct {
	Model    string
	Stream   bool
	Input    json.RawMessage
	Messages []struct{ Content json.RawMessage }
}

func (r batchRequest) read() (body batchBody, prompt string) {
	_ = json.Unmarshal(r.Body, &body) // it then names no model
	prompt = string(body.Input)
	if len(body.Messages) > 0 {
		prompt = string(body.Messages[0].Content)
	}
	_ = json.Unmarshal([]byte(prompt), &prompt) // or it is no string
	return body, prompt
}

// batchResult has the status 0 and a reason for a request that was not run.
type batchResult struct {
	id, body, reason string
	status           int
}

// StartBatches starts a Batches.
func StartBatches(dialect string, terms BatchTerms) *Batches {
	b := &Batches{dialect: dialect, terms: terms, routes: http.NewServeMux(), seen: map[string]int{}, files: map[string]mockFile{}}
	b.record.Billed = map[string]int{}
	if dialect == "anthropic" {
		b.routeAnthropic()
	} else {
		b.routeOpenAI()
	}
	b.Server = httptest.NewServer(b)
	return b
}

func (b *Batches) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	fault := b.fault
	b.mu.Unlock()
	if fault == nil {
		b.serve(w, r)
	} else {
		fault(w, r, http.HandlerFunc(b.serve))
	}
}

func (b *Batches) serve(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if r.Header.Get("Authorization") != "Bearer "+BatchKey && r.Header.Get("Api-Key") != BatchKey && r.Header.Get("X-Api-Key") != BatchKey {
		b.refuse(w, http.StatusUnauthorized, "authentication_error", "The key is wrong.")
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance()
	b.routes.ServeHTTP(w, r)
}

// Change changes the terms.
func (b *Batches) Change(change func(*BatchTerms)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.terms)
}

// Misbehave has fault see each call first, and pass on those that it will.
func (b *Batches) Misbehave(fault func(w http.ResponseWriter, r *http.Request, next http.Handler)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fault = fault
}

// Record returns what the API has seen so far.
func (b *Batches) Record() BatchRecord {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance()
	r := b.record
	r.Billed, r.Kept = maps.Clone(r.Billed), len(b.files)
	if b.dialect == "anthropic" {
		r.Kept = len(b.batches)
	}
	return r
}

func (b *Batches) errorBody(code, message string) string {
	if b.dialect == "anthropic" {
		return fmt.Sprintf(`{"type":"error","error":{"type":%q,"message":%q},"request_id":"req_1"}`, code, message)
	}
	return fmt.Sprintf(`{"error":{"message":%q,"type":"invalid_request_error","param":null,"code":%q}}`, message, code)
}

func (b *Batches) refuse(w http.ResponseWriter, status int, code, message string) {
	w.WriteHeader(status)
	_, _ = fmt.Fprint(w, b.errorBody(code, message))
}

func (b *Batches) newID(prefix string) string {
	b.made++
	return fmt.Sprint(prefix, b.made)
}

func (b *Batches) find(w http.ResponseWriter, r *http.Request) *mockBatch {
	i := slices.IndexFunc(b.batches, func(m *mockBatch) bool { return m.id == r.PathValue("id") })
	if i < 0 {
		b.refuse(w, http.StatusNotFound, "not_found_error", "No such batch.")
		return nil
	}
	return b.batches[i]
}

// page writes a list of the batches, the newest first, two at a time.
func (b *Batches) page(w http.ResponseWriter, after string, object func(*mockBatch) string) {
	rest := slices.Clone(b.batches)
	slices.Reverse(rest)
	rest = rest[slices.IndexFunc(rest, func(m *mockBatch) bool { return m.id == after })+1:]
	var items []string
	last := ""
	for _, m := range rest[:min(len(rest), 2)] {
		items, last = append(items, object(m)), m.id
	}
	_, _ = fmt.Fprintf(w, `{"object":"list","data":[%s],"has_more":%t,"last_id":%q}`, strings.Join(items, ","), len(rest) > 2, last)
}

// enqueue reports whether a batch fits beside those that run, and counts it if so.
func (b *Batches) enqueue(m *mockBatch) bool {
	first, _ := m.requests[0].read()
	queued := m.size
	for _, other := range b.batches {
		if !other.hasEnded {
			if body, _ := other.requests[0].read(); body.Model == first.Model || b.dialect == "anthropic" {
				queued += other.size
			}
		}
	}
	if b.terms.Cap > 0 && queued > b.terms.Cap {
		return false
	}
	b.record.Sizes, b.record.MostQueued = append(b.record.Sizes, len(m.requests)), max(b.record.MostQueued, queued)
	return true
}

func (b *Batches) hasCredit() bool { return b.terms.Credit == nil || *b.terms.Credit > 0 }

// advance ends the batches whose time has come. One that is cancelled has done the first half of its requests.
func (b *Batches) advance() {
	for _, m := range b.batches {
		if m.hasEnded || !m.isCancelled && (b.terms.IsHeld || time.Since(m.created) < b.terms.Takes) {
			continue
		}
		for i, request := range m.requests {
			result := batchResult{id: request.ID, reason: "cancelled"}
			if !m.isCancelled || i < len(m.requests)/2 {
				result = b.answer(request, true)
			}
			if result.status == http.StatusOK {
				m.succeeded++
			}
			if m.expired = m.expired || result.reason == "expired"; result.reason != "missing" {
				m.results = append(m.results, result)
			}
		}
		slices.Reverse(m.results)
		m.hasEnded = true
		if b.dialect != "anthropic" {
			b.writeResultFiles(m)
		}
	}
}

func (b *Batches) answer(request batchRequest, isHalfPrice bool) batchResult {
	body, prompt := request.read()
	b.seen[prompt]++
	fate, _, _ := strings.Cut(prompt, " ")
	result := batchResult{id: request.ID}
	switch isFirst := b.seen[prompt] == 1; {
	case !b.hasCredit() && b.dialect == "anthropic":
		result.status, result.body = http.StatusBadRequest, b.errorBody("invalid_request_error", "Your credit balance is too low to access the Anthropic API.")
	case !b.hasCredit():
		result.status, result.body = http.StatusTooManyRequests, b.errorBody("insufficient_quota", "You exceeded your current quota.")
	case fate == "refused":
		result.status, result.body = http.StatusBadRequest, b.errorBody("invalid_request_error", "That is not allowed.")
	case fate == "flaky" && isFirst:
		result.status, result.body = http.StatusInternalServerError, b.errorBody("api_error", "Something went wrong.")
	case fate == "expires" && isFirst:
		result.reason = "expired"
	case fate == "lost", fate == "missing" && isFirst:
		result.reason = "missing"
	case fate == "unlisted" && isFirst:
		result.status, _ = b.succeed(request, body, prompt, isHalfPrice)
		result.reason = "missing"
	case fate == "zero" && isFirst:
	case fate == "blank" && isFirst:
		result.status, result.body = http.StatusOK, "null"
	default:
		result.status, result.body = b.succeed(request, body, prompt, isHalfPrice)
	}
	return result
}

func (b *Batches) succeed(request batchRequest, body batchBody, prompt string, isHalfPrice bool) (status int, reply string) {
	words, answers := len(strings.Fields(prompt)), 1
	text, _ := json.Marshal(strings.Replace(prompt, "leak", BatchKey, 1))
	status, reply = http.StatusOK, fmt.Sprintf(chatCompletion, body.Model, text, words, words+1)
	if b.dialect == "anthropic" {
		reply = fmt.Sprintf(anthropicMessage, body.Model, text, words)
	} else if body.Input != nil {
		status, reply, words = Embed(request.Body)
		answers = 0
	}
	if status != http.StatusOK {
		return status, reply
	}
	cost := int64(1000*words + 10_000*answers)
	if isHalfPrice {
		cost /= 2
	}
	b.record.Billed[prompt]++
	b.record.Bill += cost
	if b.terms.Credit != nil {
		*b.terms.Credit--
	}
	return status, reply
}

const (
	chatCompletion = `{"id":"c","object":"chat.completion","created":1,"model":%q,"service_tier":"default",` +
		`"choices":[{"index":0,"message":{"role":"assistant","content":%s},"finish_reason":"stop"}],"usage":{"prompt_tokens":%d,"completion_tokens":1,"total_tokens":%d}}`
	anthropicMessage = `{"id":"msg_1","type":"message","role":"assistant","model":%q,"content":[{"type":"text","text":%s}],"stop_reason":"end_turn",` +
		`"usage":{"input_tokens":%d,"output_tokens":1}}`
)

func (b *Batches) answerLive(w http.ResponseWriter, r *http.Request) {
	var body json.RawMessage
	_ = json.NewDecoder(r.Body).Decode(&body) // it then has no prompt
	result := b.answer(batchRequest{Body: body}, false)
	w.WriteHeader(max(result.status, http.StatusOK))
	_, _ = fmt.Fprint(w, result.body)
}
