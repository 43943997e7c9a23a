package broker

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// State is one of the lists and sets in which asynq keeps a queue's tasks.
type State string

// The states. A task that stands in a line is in StateScheduled or StateRetry.
const (
	StatePending   State = "pending"
	StateActive    State = "active"
	StateScheduled State = "scheduled"
	StateRetry     State = "retry"
	StateArchived  State = "archived"
	StateCompleted State = "completed"
)

// UnendedStates are those of a task that has yet to end, in the order in which it passes through them.
var UnendedStates = []State{StateScheduled, StateRetry, StatePending, StateActive}

// AllStates has the unended ones first.
var AllStates = append(slices.Clone(UnendedStates), StateArchived, StateCompleted)

func (s State) isList() bool { return s == StatePending || s == StateActive }

// Entry is a task in one of its queue's states.
type Entry struct {
	Ref
	State State
	// At is when the task is due, has failed or expires, in Unix seconds. It is 0 in a list.
	At int64
}

// Census counts a queue's tasks by state.
func Census(ctx context.Context, rdb redis.UniversalClient, queue string) (map[State]int64, error) {
	trip, sizes := rdb.Pipeline(), map[State]*redis.IntCmd{}
	for _, state := range AllStates {
		if key := queueKey(queue, string(state)); state.isList() {
			sizes[state] = trip.LLen(ctx, key)
		} else {
			sizes[state] = trip.ZCard(ctx, key)
		}
	}
	_, err := trip.Exec(ctx)
	counts := map[State]int64{}
	for state, size := range sizes {
		counts[state] = size.Val()
	}
	return counts, err
}

// Front lists up to n of a state's tasks: those that go next or, of the archived ones, those that have failed last.
func Front(ctx context.Context, rdb redis.UniversalClient, queue string, state State, n int64) (entries []Entry, err error) {
	key := queueKey(queue, string(state))
	if state.isList() {
		ids, err := rdb.LRange(ctx, key, -n, -1).Result()
		for _, id := range slices.Backward(ids) {
			entries = append(entries, Entry{Ref: Ref{Queue: queue, ID: id}, State: state})
		}
		return entries, err
	}
	read := rdb.ZRangeWithScores
	if state == StateArchived {
		read = rdb.ZRevRangeWithScores
	}
	members, err := read(ctx, key, 0, n-1).Result()
	for _, member := range members {
		entries = append(entries, Entry{Ref{Queue: queue, ID: fmt.Sprint(member.Member)}, state, int64(member.Score)})
	}
	return entries, err
}

// LatestRetries lists those of a queue's tasks in StateRetry whose attempts have failed last; see lua/fence.lua.
// asynq's own set cannot tell them from the tasks that stand in a line. A task may have joined a line since.
func LatestRetries(ctx context.Context, rdb redis.UniversalClient, queue string) (entries []Entry, err error) {
	ids, err := rdb.ZRevRange(ctx, ownPrefix(queue)+"retried", 0, -1).Result()
	if len(ids) == 0 {
		return nil, err
	}
	times, err := rdb.ZMScore(ctx, queueKey(queue, string(StateRetry)), ids...).Result()
	for i, at := range times {
		if at > 0 {
			entries = append(entries, Entry{Ref{Queue: queue, ID: ids[i]}, StateRetry, int64(at)})
		}
	}
	return entries, err
}

const entriesPage = 1000

// Each passes a state's tasks to f, a page at a time. It may miss or repeat a task that moves meanwhile.
func Each(ctx context.Context, rdb redis.UniversalClient, queue string, state State, f func([]Entry) error) error {
	for cursor := uint64(0); ; {
		entries, next, err := readPage(ctx, rdb, queue, state, cursor)
		if err == nil {
			err = f(entries)
		}
		cursor = next
		if err != nil || cursor == 0 {
			return err
		}
	}
}

// readPage returns a cursor of 0 with the last page.
func readPage(ctx context.Context, rdb redis.UniversalClient, queue string, state State, cursor uint64) (entries []Entry, next uint64, err error) {
	key := queueKey(queue, string(state))
	if state.isList() {
		ids, err := rdb.LRange(ctx, key, int64(cursor), int64(cursor)+entriesPage-1).Result()
		for _, id := range ids {
			entries = append(entries, Entry{Ref: Ref{Queue: queue, ID: id}, State: state})
		}
		if len(ids) == entriesPage {
			next = cursor + entriesPage
		}
		return entries, next, err
	}
	pairs, next, err := rdb.ZScan(ctx, key, cursor, "", entriesPage).Result()
	for pair := range slices.Chunk(pairs, 2) {
		at, _ := strconv.ParseFloat(pair[1], 64) // it is a score
		entries = append(entries, Entry{Ref{Queue: queue, ID: pair[0]}, state, int64(at)})
	}
	return entries, next, err
}

// Unended lists the tasks of a queue that have yet to end, and whose IDs begin with a prefix.
func Unended(ctx context.Context, rdb redis.UniversalClient, queue, prefix string) (tasks []Ref, err error) {
	for _, state := range UnendedStates {
		err := Each(ctx, rdb, queue, state, func(entries []Entry) error {
			for _, entry := range entries {
				if strings.HasPrefix(entry.ID, prefix) {
					tasks = append(tasks, entry.Ref)
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return tasks, nil
}
