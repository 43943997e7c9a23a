package httptask

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/bigjson"
	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/throttle"
)

// Save says which files a task's reply gives, and where they go.
type Save struct {
	// From is the path of the output in a reply, or empty for the whole reply.
	From string
	To   filestore.Target
	// OfEveryTask is set if an API's tasks that are no jobs have files too, though it has jobs.
	OfEveryTask bool
	// Store is set by whoever is to make the API's calls.
	Store filestore.Store

	// checkedAt is when the store last passed a check, in Unix seconds.
	checkedAt atomic.Int64
}

// check sees that the store can be written, at most about once a second while it can.
func (s *Save) check(ctx context.Context) error {
	now := time.Now().Unix()
	if s.checkedAt.Load() == now {
		return nil
	}
	err := s.Store.Check(ctx)
	if err == nil {
		s.checkedAt.Store(now)
	}
	return err
}

// TaskFields are the fields that every task has for a file's name.
var TaskFields = []string{"custom_id", "task_id", "tenant"}

// The error codes of a call that has succeeded, and whose files were not kept.
const (
	MissingOutput  = "missing_output"
	DownloadFailed = "download_failed"
	SaveFailed     = "save_failed"
)

// maxFiles bounds the files of one task.
const maxFiles = 1000

// inSaving gives an error a code, unless it only asks for a wait.
func inSaving(code string, err error) error {
	if err == nil || errors.As(err, new(*throttle.CooldownError)) || errors.As(err, new(saveError)) {
		return err
	}
	return saveError{err, code}
}

// storeError makes final what no retry of the task would mend, or only by paying for its call again.
func (a *attempt) storeError(err error) error {
	isFinal := errors.As(err, new(*filestore.TakenError)) || errors.Is(err, filestore.ErrTooLarge) || errors.Is(err, bigjson.ErrNotBase64)
	if a.job == nil && a.noted == nil && a.received > 0 {
		isFinal = isFinal || errors.As(err, new(*filestore.StoreError)) || errors.Is(err, filestore.ErrEmpty)
	}
	if isFinal {
		return saveError{failure{err.Error(), true}, SaveFailed}
	}
	return err
}

// Values returns what gives the fields of a task's file's name: its row's cells, or else TaskFields.
func (l Local) Values(p Payload, taskID string) func(field string) filestore.Value {
	own := map[string]string{"custom_id": cmp.Or(p.CustomID, taskID), "task_id": taskID, "tenant": p.Tenant}
	return func(field string) filestore.Value {
		if cell, given := l.Cells[field]; given {
			return cell
		}
		return filestore.Value{Text: own[field]}
	}
}

// name returns that of the task's file, before any number or extension of its own.
func (a *attempt) name(ctx context.Context) (string, error) {
	name, err := a.save.To.Fill(a.local.Values(a.payload, broker.RefOf(ctx).ID))
	if err != nil {
		return "", saveError{failure{err.Error(), true}, SaveFailed}
	}
	return name, nil
}

// checkPlace fails a task whose file could not be kept, before its call is paid for.
func (a *attempt) checkPlace(ctx context.Context) error {
	if a.save == nil {
		return nil
	}
	name, err := a.name(ctx)
	if err != nil {
		return err
	}
	err = a.save.check(ctx)
	if err == nil && a.save.To.KnowsNames() {
		_, err = a.save.To.IsOwn(ctx, a.save.Store, name, a.followed.Claimed(a.save.To.Place(name)))
	}
	return inSaving(SaveFailed, a.storeError(err))
}

// receive streams a source into a draft.
func (a *attempt) receive(ctx context.Context, source filestore.Source) (*filestore.Draft, error) {
	a.received++
	draft, err := filestore.Receive(a.save.Store, fmt.Sprint(broker.RefOf(ctx).ID, " ", a.received), source)
	return draft, a.storeError(err)
}

// output is one value at save.from: a link, or else base64.
type output struct {
	link    string
	encoded io.Reader
	// raw is the value as the reply's short text has it.
	raw string
}

// outputsOf lists the outputs that a reply has at save.from.
func (a *attempt) outputsOf(r *reply) (outputs []output, err error) {
	values := []gjson.Result{gjson.GetBytes(r.body.Short, a.save.From)}
	for i := 0; i < len(values) && len(outputs) <= maxFiles; i++ {
		switch value := values[i]; {
		case isAbsent(value):
		case value.IsArray():
			values = append(values, value.Array()...)
		case value.Type != gjson.String:
			return nil, fmt.Errorf("%s in the reply is no link and no base64, but %s", a.save.From, a.quoteValue(r, value))
		case r.body.Long(value.Str) != nil:
			outputs = append(outputs, output{encoded: r.body.Long(value.Str), raw: value.Raw})
		case isLink(value.Str):
			outputs = append(outputs, output{link: value.Str})
		case !seemsEncoded(value.Str):
			return nil, fmt.Errorf("%s in the reply is no link and no base64, but %s", a.save.From, a.quoteValue(r, value))
		default:
			outputs = append(outputs, output{encoded: strings.NewReader(value.Raw[1 : len(value.Raw)-1]), raw: value.Raw})
		}
	}
	switch {
	case len(outputs) == 0:
		return nil, fmt.Errorf("the reply has no output at %s: %s", a.save.From, a.quote(r))
	case len(outputs) > maxFiles:
		return nil, fmt.Errorf("the reply has over %d outputs at %s", maxFiles, a.save.From)
	}
	return outputs, nil
}

func (a *attempt) quoteValue(r *reply, value gjson.Result) string {
	return excerpt(a.api.secretsOf(r.Response).Redact([]byte(value.Raw)), false)
}

// isLink tells a URL or a path from base64, which may begin with a slash too.
func isLink(text string) bool {
	const shortestFile = 64
	isPath := strings.HasPrefix(text, "/") && (strings.ContainsAny(text, ".?%-_") || len(text) < shortestFile && !strings.ContainsAny(text, "+="))
	return isPath || wholeURL.MatchString(text)
}

// seemsEncoded tells a small file in base64 from a word or an ID, which may happen to decode too.
func seemsEncoded(text string) bool {
	const longestID, shortestFile = 200, 8
	if len(text) > longestID || strings.HasPrefix(text, "data:") {
		return true
	}
	content, err := base64.StdEncoding.Strict().DecodeString(text)
	kind := http.DetectContentType(content)
	isKnown := kind != "application/octet-stream" && (!strings.HasPrefix(kind, "text/") || utf8.Valid(content))
	return err == nil && (strings.HasSuffix(text, "=") || isKnown && len(text) >= shortestFile)
}

// saveOutputs writes the files of the last reply.
func (a *attempt) saveOutputs(ctx context.Context) error {
	if a.savesWholeReply() {
		return a.saveWholeReply(ctx)
	}
	r := a.last
	outputs, err := a.outputsOf(r)
	if err != nil {
		return lostOutput{saveError{failure{err.Error(), true}, MissingOutput}}
	}
	for _, o := range outputs {
		if err := a.receiveOutput(ctx, o); err != nil {
			return err
		}
	}
	if err := a.putDrafts(ctx); err != nil {
		return err
	}
	for _, o := range outputs {
		if o.encoded != nil {
			r.body.Short = bytes.Replace(r.body.Short, []byte(o.raw), []byte(`"[saved]"`), 1)
		}
	}
	return nil
}

func (a *attempt) receiveOutput(ctx context.Context, o output) error {
	if o.link != "" {
		address, err := a.api.addressIn(a.last.Response, o.link)
		if err != nil {
			return saveError{failure{err.Error(), true}, DownloadFailed}
		}
		return a.receiveLink(ctx, address)
	}
	decoded, kind := bigjson.Base64(o.encoded)
	draft, err := a.receive(ctx, filestore.Source{Reader: decoded, Type: kind})
	if err != nil {
		return inSaving(SaveFailed, fmt.Errorf("%s in the reply: %w", a.save.From, err))
	}
	a.drafts = append(a.drafts, draft)
	return nil
}

func (a *attempt) receiveLink(ctx context.Context, address string) error {
	r, err := a.fetch(ctx, fetch{what: "the output", method: http.MethodGet, address: address, toDownloadHosts: true, asFile: true})
	if err != nil {
		return inSaving(DownloadFailed, err)
	}
	if fault := a.api.faultOf(r); fault != nil {
		err = saveError{errors.New("downloading the output: " + fault.Error()), DownloadFailed}
		// A job's next poll gives a fresh link. Any other call has only the one.
		if a.job == nil && r.StatusCode/100 == 4 {
			return lostOutput{err}
		}
		return err
	}
	a.drafts = append(a.drafts, r.draft)
	return nil
}

// download writes the files of a call whose reply has been noted.
func (a *attempt) download(ctx context.Context, addresses []string) error {
	if a.save == nil {
		return nil
	}
	for _, address := range addresses {
		if err := a.receiveLink(ctx, address); err != nil {
			return err
		}
	}
	return a.putDrafts(ctx)
}

// saveWholeReply writes a job's result if that has been received, and else the last reply.
func (a *attempt) saveWholeReply(ctx context.Context) (err error) {
	draft := a.last.draft
	if draft == nil && len(a.drafts) == 0 {
		draft, err = a.receive(ctx, filestore.Source{Reader: bytes.NewReader(a.api.textOf(a.last)), Type: a.last.Header.Get("Content-Type")})
	}
	if err != nil {
		return inSaving(SaveFailed, err)
	}
	if draft != nil {
		a.drafts = append(a.drafts, draft)
	}
	return a.putDrafts(ctx)
}

// storePatience is how long a task that has its files waits for a store that fails.
const storePatience = 30 * time.Second

// patiently repeats an operation on the store, since the files have been paid for.
func patiently(ctx context.Context, operation func() error) error {
	for start := time.Now(); ; {
		err := operation()
		if err == nil || errors.Is(err, fs.ErrExist) || errors.As(err, new(*filestore.TakenError)) {
			return err
		}
		if time.Since(start) > storePatience || sched.Sleep(ctx, time.Second) != nil {
			return &filestore.StoreError{Err: err}
		}
	}
}

// putDrafts gives the task's files their names, once all have been received.
func (a *attempt) putDrafts(ctx context.Context) error {
	filled, err := a.name(ctx)
	if err != nil {
		return err
	}
	to := a.save.To
	names, replaces, claims := make([]string, len(a.drafts)), make([]bool, len(a.drafts)), map[string]string{}
	for i, draft := range a.drafts {
		names[i] = to.NameOf(filled, i, len(a.drafts), draft.Type)
		place := to.Place(names[i])
		err = patiently(ctx, func() (err error) {
			replaces[i], err = to.IsOwn(ctx, a.save.Store, names[i], a.followed.Claimed(place))
			return err
		})
		if err != nil {
			return inSaving(SaveFailed, a.storeError(err))
		}
		claims[place] = draft.Digest
	}
	if err := a.followed.Claim(ctx, claims); err != nil {
		return inSaving(SaveFailed, err)
	}
	for i, draft := range a.drafts {
		place := to.Place(names[i])
		err := patiently(ctx, func() error { return a.save.Store.Put(ctx, draft, names[i], replaces[i]) })
		if errors.Is(err, fs.ErrExist) {
			// Another task has been quicker. Its file may have the same bytes, and is still not this task's.
			_ = a.followed.Claim(ctx, map[string]string{place: ""})
			err = &filestore.TakenError{Place: place}
		}
		if err != nil {
			return inSaving(SaveFailed, a.storeError(err))
		}
		a.files = append(a.files, File{Path: place, Size: draft.Size, Type: draft.Type, SHA256: draft.Digest})
	}
	return nil
}
