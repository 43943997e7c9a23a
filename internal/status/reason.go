package status

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"github.com/sluice/sluice/internal/errorcode"
)

const maxReason = 200

var (
	httpStatus = regexp.MustCompile(`HTTP (\d{3})( with an error)?`)
	// namedCode matches the provider's code where Sluice has put it, before any of the reply's body.
	namedCode = regexp.MustCompile(`^(?:: [^:{<\["]*?)? \(([^()\s]+)\)(?::|$)`)
	// ofOneTask matches the ends of an error that Sluice adds for each task.
	ofOneTask = regexp.MustCompile(`(?s) \(policy .*|; it has room again.*`)
	// particular matches what may differ from task to task: quoted text, JSON, IDs and long numbers.
	particular = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"?|[{<].*|\b[0-9a-f.-]*\d{4}[0-9a-f.-]*`)
	// ownName matches the words after which Sluice quotes a name, and ownNumber those after which it gives a limit's or a call's size.
	ownName   = regexp.MustCompile(`\b(?:the (?:limit|budget|model|type|queue|tenant)|is spent for|no such member as|unknown tenant:?) $`)
	ownNumber = regexp.MustCompile(`(?:a cost of|which holds|may cost|the budget "[^"]*" of|max_reply_bytes,) $`)
)

// Reason is an error without what it quotes of a payload or a reply, so that it can be shown
// and grouped. It keeps the names and numbers that are Sluice's own, and the provider's code for the error.
func Reason(text string) string {
	text, reply := ofOneTask.ReplaceAllString(text, ""), ""
	if at := httpStatus.FindStringSubmatchIndex(text); at != nil {
		status, _ := strconv.Atoi(text[at[2]:at[3]]) // it is three digits
		reply = text[at[0]:at[1]]
		if code := codeIn(status, text[at[1]:]); code != "" {
			reply += " (" + code + ")"
		}
		text = text[:at[0]]
	}
	text = withoutParticulars(text)
	return cmp.Or(strings.ToValidUTF8(text[:min(len(text), maxReason)], "")+reply, "no reason was recorded")
}

// codeIn finds the provider's code in what follows the status in an error.
func codeIn(status int, rest string) string {
	if named := namedCode.FindStringSubmatch(rest); named != nil && errorcode.Is(named[1]) {
		return named[1]
	}
	if body := strings.IndexAny(rest, "{["); body >= 0 {
		return errorcode.Of(status, []byte(rest[body:]))
	}
	return ""
}

func withoutParticulars(text string) string {
	var kept strings.Builder
	end := 0
	for _, at := range particular.FindAllStringIndex(text[:min(len(text), 10*maxReason)], -1) {
		before, found := text[:at[0]], text[at[0]:at[1]]
		own := ownNumber
		if found[0] == '"' {
			own = ownName
		}
		if !own.MatchString(before) {
			found = "…"
		}
		kept.WriteString(before[end:] + found)
		end = at[1]
	}
	return kept.String() + text[end:min(len(text), 10*maxReason)]
}
