package status

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/inventory"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/script"
)

// Effort bounds what one reading costs Redis. A figure that it cannot make exact is marked so.
type Effort struct {
	// pages is of the lanes that are held up, for each policy. sample is of each of a queue's states.
	pages  int
	sample int64
	// bytes is of the tasks in each of a queue's states.
	bytes        inventory.Allowance
	readsArchive bool
}

var (
	// Thorough is for a person who has asked.
	Thorough = Effort{pages: 200, sample: 1000, bytes: 32 << 20, readsArchive: true}
	// Watching is for a Reader that reads every few seconds.
	Watching = Effort{pages: 10, sample: 100, bytes: 4 << 20, readsArchive: true}
	// Glance leaves out the failed tasks.
	Glance = Effort{pages: 10, sample: 100, bytes: 1 << 20}
)

// Reader reads the fleet's state. It remembers the tasks that it has seen, so that it reads each only once. It is not safe for concurrent use.
type Reader struct {
	rdb    redis.UniversalClient
	effort Effort
	queues map[string]*queueReader
}

// NewReader returns a reader that has seen nothing yet.
func NewReader(rdb redis.UniversalClient, effort Effort) *Reader {
	return &Reader{rdb: rdb, effort: effort}
}

// WithPublished adds to some limiters one for each other policy that a worker has published.
func WithPublished(ctx context.Context, rdb redis.UniversalClient, known []*line.Line) ([]*line.Line, error) {
	specs, err := registry.Published(ctx, rdb)
	all := slices.Clone(known)
	for _, spec := range specs {
		if !slices.ContainsFunc(known, func(l *line.Line) bool { return l.Spec().Name == spec.Name }) {
			all = append(all, line.New(rdb, spec))
		}
	}
	return all, err
}

// Read reports on policies, and on every queue.
func (r *Reader) Read(ctx context.Context, limiters []*line.Line) (report Report, err error) {
	report = Report{At: time.Now(), Policies: []Policy{}}
	routes, err := inventory.ReadRoutes(ctx, r.rdb)
	if err != nil {
		return report, err
	}
	all, inLine, betweenPolls := make([]facts, len(limiters)), map[string]int64{}, map[string]int64{}
	for i, limiter := range limiters {
		all[i], err = gather(ctx, limiter, r.effort)
		if err != nil {
			return report, err
		}
		for _, class := range all[i].line.Classes {
			inLine[class.Name] += class.Waiting
		}
		for _, class := range all[i].polls.Classes {
			betweenPolls[class.Name] += class.Waiting
		}
	}
	report.Queues, err = r.readQueues(ctx, inLine, betweenPolls)
	if err != nil {
		return report, err
	}
	tasks, full := tasksByPolicy(report.Queues, routes), isFull(ctx, r.rdb)
	for i, f := range all {
		p := f.policy(tasks[f.spec.Name])
		p.Limits, err = f.limits(ctx, limiters[i])
		if err != nil {
			return report, err
		}
		f.judge(&p)
		if full {
			p.halt(Down, "Redis, which is out of memory", "")
		}
		p.Troubles = f.troubles(p)
		report.Policies = append(report.Policies, p)
	}
	return report, nil
}

// isFull reports whether Redis refuses writes for lack of memory.
func isFull(ctx context.Context, rdb redis.UniversalClient) bool {
	// With XX, this writes nothing.
	return redis.HasErrorPrefix(rdb.SetXX(ctx, script.KeyPrefix2+"absent", "", 0).Err(), "OOM")
}
