package line

import (
	"cmp"
	"encoding/base64"
	"net/url"
	"strings"

	"github.com/google/uuid"

	"github.com/sluice/sluice/internal/limit"
)

const defaultQueue = "default"

// TaskRef names an asynq task.
type TaskRef struct{ Queue, ID string }

// encode writes "queue:id". The line stores this twice for each task, so the
// usual one is halved: the default queue is left out, and an ID such as asynq
// makes follows a "*" in base 64.
func (t TaskRef) encode() string {
	queue := encodeQueue(t.Queue)
	if id, err := uuid.Parse(t.ID); err == nil && id.String() == t.ID {
		return queue + "*" + base64.RawURLEncoding.EncodeToString(id[:])
	}
	return queue + ":" + url.QueryEscape(t.ID)
}

func encodeQueue(queue string) string {
	if queue == defaultQueue {
		return ""
	}
	return url.QueryEscape(queue)
}

func decodeTask(s string) TaskRef {
	queue, id, packed := strings.Cut(s, "*")
	if !packed {
		queue, id, _ = strings.Cut(s, ":")
	} else if raw, _ := base64.RawURLEncoding.DecodeString(id); len(raw) == len(uuid.UUID{}) {
		id = uuid.UUID(raw).String()
	}
	return TaskRef{Queue: cmp.Or(limit.Unescape(queue), defaultQueue), ID: limit.Unescape(id)}
}
