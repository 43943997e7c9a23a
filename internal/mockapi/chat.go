package mockapi

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"
)

// ChatPrices is what a Chat charges, in a config's words. An input token costs 2,500 billionths, and an output token 10,000.
const ChatPrices = "prices: {m: {input: 2.5, output: 10}}"

// ChatBody is a request for a stream. Its own fields say how the API is to answer it.
type ChatBody struct {
	Model    string         `json:"model"`
	Messages []ChatMessage  `json:"messages"`
	Stream   bool           `json:"stream"`
	Options  *StreamOptions `json:"stream_options,omitempty"`

	// Account is whose bill the call goes on. Writes is the answer's tokens, and Millis how long they take.
	Account string `json:"account"`
	Writes  int    `json:"writes"`
	Millis  int    `json:"millis,omitempty"`
	// Silent has the stream leave out its usage, even when it is asked for.
	Silent bool `json:"silent,omitempty"`
}

// StreamOptions is OpenAI's stream_options.
type StreamOptions struct {
	IncludeUsage bool `json:"include_usage"`
}

// ChatMessage is one message of a prompt. Each of its words is a token.
type ChatMessage struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// NewChatBody returns a request with a prompt of 40 tokens.
func NewChatBody(account string, writes int) ChatBody {
	return ChatBody{Model: "m", Stream: true, Messages: []ChatMessage{{"user", strings.Repeat("tide ", 40)}}, Account: account, Writes: writes}
}

// Chat is an API that streams answers as OpenAI does, or at /v1/messages as Anthropic does, and keeps a bill.
// It bills a call's whole answer as the call arrives, whether or not anyone stays to read it.
type Chat struct {
	*httptest.Server

	mu    sync.Mutex
	bills map[string]int64
}

// StartChat starts a Chat.
func StartChat() *Chat {
	c := &Chat{bills: map[string]int64{}}
	c.Server = httptest.NewServer(c)
	return c
}

// Bills returns what each account owes, in billionths.
func (c *Chat) Bills() map[string]int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return maps.Clone(c.bills)
}

// Total returns what all the accounts owe.
func (c *Chat) Total() (total int64) {
	for _, amount := range c.Bills() {
		total += amount
	}
	return total
}

func (c *Chat) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var body ChatBody
	if json.NewDecoder(r.Body).Decode(&body) != nil || len(body.Messages) == 0 {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	s := chatStream{w: w, r: r, ChatBody: body, reads: len(strings.Fields(body.Messages[0].Content))}
	c.mu.Lock()
	c.bills[body.Account] += int64(s.reads)*2500 + int64(body.Writes)*10_000
	c.mu.Unlock()
	w.Header().Set("Content-Type", "text/event-stream")
	if r.URL.Path == "/v1/messages" {
		s.asAnthropic()
	} else {
		s.asOpenAI()
	}
	s.pause(20 * time.Millisecond) // the end of the body comes apart from the last event, as over a network
}

type chatStream struct {
	w http.ResponseWriter
	r *http.Request
	ChatBody
	reads int
}

func (s chatStream) pause(d time.Duration) {
	_ = http.NewResponseController(s.w).Flush() // a caller may have left
	select {
	case <-time.After(d):
	case <-s.r.Context().Done():
	}
}

// writeAnswer sends the answer in ten parts. A token has from 2 to 6 bytes.
func (s chatStream) writeAnswer(send func(text string)) {
	const parts = 10
	random := rand.New(rand.NewPCG(uint64(s.Writes), 21))
	for part := range parts {
		var text strings.Builder
		for range s.Writes*(part+1)/parts - s.Writes*part/parts {
			text.WriteString(" tides"[:2+random.IntN(5)])
		}
		send(text.String())
		s.pause(time.Duration(s.Millis) * time.Millisecond / parts)
	}
}

func (s chatStream) asOpenAI() {
	send := func(format string, args ...any) {
		_, _ = fmt.Fprintf(s.w, `data: {"id":"c","object":"chat.completion.chunk","created":1,"model":"m",`+format+"}\n\n", args...)
	}
	s.writeAnswer(func(text string) { send(`"choices":[{"index":0,"delta":{"content":%q}}]`, text) })
	send(`"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]`)
	if s.Options != nil && s.Options.IncludeUsage && !s.Silent {
		send(`"choices":[],"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}`, s.reads, s.Writes, s.reads+s.Writes)
	}
	_, _ = fmt.Fprint(s.w, "data: [DONE]\n\n")
}

func (s chatStream) asAnthropic() {
	send := func(kind, format string, args ...any) {
		_, _ = fmt.Fprintf(s.w, "event: %s\ndata: {\"type\":%[1]q%s}\n\n", kind, fmt.Sprintf(format, args...))
	}
	send("message_start", `,"message":{"id":"c","type":"message","role":"assistant","model":"m","content":[],"usage":{"input_tokens":%d,"output_tokens":1}}`, s.reads)
	send("content_block_start", `,"index":0,"content_block":{"type":"text","text":""}`)
	s.writeAnswer(func(text string) {
		send("content_block_delta", `,"index":0,"delta":{"type":"text_delta","text":%q}`, text)
	})
	send("content_block_stop", `,"index":0`)
	send("message_delta", `,"delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":%d}`, s.Writes)
	send("message_stop", "")
}
