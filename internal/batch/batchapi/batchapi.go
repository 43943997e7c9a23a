// Package batchapi speaks to the batch APIs of OpenAI, Azure OpenAI and Anthropic. What one of them calls a batch is a part of Sluice's.
package batchapi

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/secret"
)

// Tier is the service tier in which a part's calls are priced.
const Tier = "batch"

// Provider is one batch API. It is for one goroutine.
type Provider interface {
	Rules() Rules
	// Route says where a request for a model goes, or why it cannot.
	Route(p httptask.Payload, model string) (Target, error)
	// Entry returns a request as a part's content has it. Its body is JSON.
	Entry(to Target, id string, body []byte) []byte

	// Prepare does what is free and comes before Create. What it adds to the handle must be noted before Create, which Find then needs.
	Prepare(ctx context.Context, h *Handle, content *io.SectionReader) error
	Create(ctx context.Context, h Handle, content *io.SectionReader) (Status, error)
	// Find returns the batches that may be a handle's. With Rules.HasLabels, any that it returns is.
	Find(ctx context.Context, h Handle) ([]Status, error)
	// IsBusy reports whether the account has any batch that has not ended.
	IsBusy(ctx context.Context, to Target) (bool, error)
	Get(ctx context.Context, h Handle) (Status, error)
	Cancel(ctx context.Context, h Handle) error
	// Download passes each file of an ended batch's results to read.
	Download(ctx context.Context, h Handle, read func(io.Reader) error) error
	// Result reads a line of those. It reports false for a line that is no result.
	Result(line []byte) (Result, bool)
	// Delete removes what the provider keeps of a handle, be it only an upload whose reply was lost.
	Delete(ctx context.Context, h Handle) error
	// Secrets returns what must be struck out of the results.
	Secrets() secret.Set
}

// Rules is what a provider documents of its batches.
type Rules struct {
	// Calls, Bytes and Inputs bound one batch. Inputs counts the texts to embed.
	Calls, Inputs int
	Bytes         int64
	// A batch's content is Open, its entries with Between them, and Close.
	Open, Between, Close string
	// QueuesCalls is set if the account has one queue, whose cap counts calls. Otherwise each model has one, whose cap counts input tokens.
	QueuesCalls bool
	HasLabels   bool
}

// Target is what the calls of one batch have in common.
type Target struct {
	// Root is the path from the host under which the batch API is, and Endpoint the calls' own under that.
	Root     string            `json:"root"`
	Endpoint string            `json:"endpoint"`
	Model    string            `json:"model"`
	Headers  map[string]string `json:"headers,omitempty"`
}

// Handle is what must be noted of a batch.
type Handle struct {
	// ID is empty until the provider has named it.
	ID string `json:"id"`
	// Label is unique, and opens the ID of each of its calls. Calls counts those.
	Label  string `json:"label"`
	Calls  int    `json:"calls"`
	Target Target `json:"target"`
	// InputFile is the upload, and ResultFiles says where the results are once it has ended.
	InputFile   string   `json:"input_file,omitempty"`
	ResultFiles []string `json:"result_files,omitempty"`
	// Earlier has the newest batches from before it, where there are no labels.
	Earlier []string `json:"earlier,omitempty"`
}

// Status is how a batch stands.
type Status struct {
	// Word is the provider's own for it, Done counts the calls that have ended, and Succeeded those that are billed.
	ID, Word        string
	Done, Succeeded int
	ResultFiles     []string
	// IsValidating is set until the provider has taken the batch into its queue.
	IsValidating, HasEnded, WasCancelled bool
	// LacksOutput is set if it has ended with answers, and does not yet say where they are.
	LacksOutput bool
	// Refusal is set for a batch that has failed as a whole.
	Refusal *Refusal
}

// Result is what has become of one call.
type Result struct {
	ID string
	// Response is nil if the call has none.
	Response *httptask.Response
	// Failure then says why, if the provider has. MayPass is set if another try may not meet it.
	Failure *httptask.Failure
	MayPass bool
	// WasNotRun is set for a call that its batch's expiry or cancelling has left out.
	WasNotRun bool
}

var errUnsupported = errors.New("--via batch-api is for the dialects openai, azure-openai and anthropic, with one account: no pool, and no lookup of credentials")

// New returns an API's provider, or an error that says what is supported.
func New(api *httptask.API) (Provider, error) {
	if len(api.Policy.Pool) > 0 || api.Policy.OwnAccounts {
		return nil, errUnsupported
	}
	c := &client{Unpaced: api.NewUnpaced(), api: api}
	switch api.DialectName {
	case "openai":
		return &openAI{client: c}, nil
	case "azure-openai":
		c.isAzure = true
		return &openAI{client: c}, nil
	case "anthropic":
		return &anthropic{c}, nil
	}
	return nil, errUnsupported
}

// IsGone reports whether an error is the provider's word that it has no such thing.
func IsGone(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.Status == http.StatusNotFound
}
