package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/textproto"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/status"
	"github.com/sluice/sluice/throttle/upstream"
)

// This file is worker check --reply, which shows how a saved reply is read.

const maxSavedReply = 64 << 20

type replyFlags struct {
	file, api, url string
	status         int
}

func (f *replyFlags) bind(flags *pflag.FlagSet) {
	flags.StringVar(&f.file, "reply", "", "show how the reply in this `FILE` is read, as curl -i saves it; - is standard input")
	flags.IntVar(&f.status, "status", 0, "the reply's HTTP status, if the file has only its body")
	flags.StringVar(&f.api, "api", "", "the `NAME` of the API that sent it, if the config has several")
	flags.StringVar(&f.url, "url", "", "the `PATH` that was called, after its method if that is not POST; shows its route too")
}

var (
	statusLine = regexp.MustCompile(`^\s*HTTP/[\d.]+ +(\d{3})[^\n]*\n?`)
	headersEnd = regexp.MustCompile(`(?:^|\n)\r?\n|$`)
)

// read parses the saved reply. curl saves any interim reply or redirect before it, and has decoded its body.
func (f *replyFlags) read() (saved httptask.SavedReply, err error) {
	file := os.Stdin
	if f.file != "-" {
		if file, err = os.Open(f.file); err != nil {
			return saved, usageError{err}
		}
		defer func() { _ = file.Close() }()
	}
	saved.Body, err = io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxSavedReply+1))
	if err != nil {
		return saved, usageError{err}
	} else if len(saved.Body) > maxSavedReply {
		return saved, usagef("%s is larger than 64 MiB", f.file)
	}
	saved.Header = http.Header{}
	for first := statusLine.FindSubmatch(saved.Body); first != nil; first = statusLine.FindSubmatch(saved.Body) {
		rest := saved.Body[len(first[0]):]
		end := headersEnd.FindIndex(rest)
		header, err := textproto.NewReader(bufio.NewReader(strings.NewReader(string(bytes.TrimSpace(rest[:end[0]])) + "\n\n"))).ReadMIMEHeader()
		if err != nil {
			return saved, usagef("%s: a header cannot be read; a blank line must stand between the headers and the body", f.file)
		}
		saved.Status, _ = strconv.Atoi(string(first[1])) // it is three digits
		saved.Header, saved.Body = http.Header(header), rest[end[1]:]
	}
	if saved.Status = cmp.Or(f.status, saved.Status); saved.Status < http.StatusOK || saved.Status > 599 {
		return saved, usagef("%s does not begin like HTTP/1.1 429; save it with curl -i, or give its --status", f.file)
	}
	return saved, nil
}

// consequences says what follows each meaning.
var consequences = map[upstream.Class]string{
	upstream.Accepted:   "the task is done",
	upstream.Failed:     "the task fails, with no retry",
	upstream.Transient:  "the task spends a retry, unless the API is down",
	upstream.SlowDown:   "a cooldown starts, and the task keeps its retries",
	upstream.QuotaSpent: "calls wait for the reset, and the task keeps its retries",
	upstream.Blocked:    "the calls with this key are held, but for trials",
}

func (f *replyFlags) run(ctx context.Context, s *settings) error {
	if f.file == "" {
		return usagef("--api, --status and --url go with --reply FILE")
	}
	c, err := s.load(config.ToManage)
	if err != nil {
		return err
	}
	if f.api == "" && len(c.APIs) > 1 {
		return usagef("the config has several APIs: say with --api whose reply it is")
	}
	api, err := c.API(cmp.Or(f.api, c.APIs[0].Policy.Name))
	if err != nil {
		return usageError{err}
	}
	saved, err := f.read()
	if err != nil {
		return err
	}
	read, err := api.Try(ctx, f.url, saved)
	if err != nil {
		return usagef("--url: %w", err)
	}
	var text strings.Builder
	row := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&text, "%s\t%s\n", name, status.Printable(value))
		}
	}
	row("means", config.Meanings[read.Class]+": "+consequences[read.Class])
	row("reason", read.Reason)
	if read.Wait > 0 {
		row("wait", status.Duration(read.Wait.Seconds()))
	}
	row("quota", read.Quota)
	for _, a := range read.Allowances {
		size := strings.TrimSuffix(fmt.Sprint(" of ", a.Limit), " of 0")
		row("left", fmt.Sprintf("%d%s %s, for %s", a.Remaining, size, a.Unit, status.Duration(a.Reset.Seconds())))
	}
	for _, unit := range slices.Sorted(maps.Keys(read.Used)) {
		row("used", fmt.Sprint(read.Used[unit], " ", unit))
	}
	for _, key := range slices.Sorted(maps.Keys(read.Keys)) {
		row(key, read.Keys[key])
	}
	row("limits", strings.Join(read.Limits, ", "))
	return status.Align(os.Stdout, text.String())
}
