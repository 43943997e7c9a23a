// Package makers remembers which member of a pool has made each stored thing, such as a
// response, a file or a batch. Only that member can serve a follow-up that names the thing.
package makers

import (
	"context"
	_ "embed"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/script"
)

const (
	// An API's last mostKept things are remembered, each for keptFor after its last use.
	mostKept = 250_000
	keptFor  = 30 * 24 * time.Hour
	// maxIDs is the most IDs that are taken from one request or reply.
	maxIDs = 16
	// answerWithin bounds what a Redis that hangs adds to a call.
	answerWithin = time.Second
)

//go:embed makers.lua
var source string

var makersScript = redis.NewScript(source)

// Find returns the member that has made a thing which a request names. It returns "" if none is known, or the pool no longer has it.
func Find(l *line.Line, path string, body []byte) string {
	if len(l.Spec().Pool) < 2 {
		return ""
	}
	if member := run(l, "", namedIn(path, body), mostKept); member != "" && l.Spec().Has(member) {
		return member
	}
	return ""
}

// run gives up if Redis fails. The follow-up then goes to any member, and after a 404 to one more.
func run(l *line.Line, maker string, ids []string, most int) string {
	rdb := l.Runner().Redis()
	if len(ids) == 0 || rdb == nil || l.Runner().Failure() != nil {
		return ""
	}
	prefix, args := script.RecordsPrefix(l.Spec().Name), []any{most, int(keptFor.Seconds()), maker}
	for _, id := range ids[:min(len(ids), maxIDs)] {
		args = append(args, id)
	}
	var found string
	answered := make(chan struct{})
	l.Scheduler().Go(func() {
		defer close(answered)
		found, _ = makersScript.Run(context.Background(), rdb, []string{prefix + "makers", prefix + "makers-used"}, args...).Text()
	})
	if !l.Scheduler().AwaitWithin(context.Background(), answered, answerWithin) {
		return ""
	}
	return found
}
