package broker

import (
	"strings"
	"weak"

	"github.com/hibiken/asynq"
)

// Logger wraps the server's logger. It keeps asynq from reporting a deferred task
// as archived, and tells the Conn when a shutdown begins, of which asynq gives
// no other sign. The server must log at info or below; level is then applied here.
func (c *Conn) Logger(next asynq.Logger, level asynq.LogLevel) asynq.Logger {
	return logger{next, weak.Make(c), level}
}

type logger struct {
	asynq.Logger
	// conn is weak, since the logger outlives its server; see Release.
	conn  weak.Pointer[Conn]
	level asynq.LogLevel
}

func message(args []any) string {
	if len(args) != 1 {
		return ""
	}
	text, _ := args[0].(string)
	return text
}

func (l logger) Info(args ...any) {
	if text := message(args); text == logShutdown || text == logStop {
		l.conn.Value().stop()
	}
	if l.level <= asynq.InfoLevel {
		l.Logger.Info(args...)
	}
}

func (l logger) Warn(args ...any) {
	id, exhausted := strings.CutPrefix(message(args), logExhausted)
	if l.level <= asynq.WarnLevel && (!exhausted || !l.conn.Value().isDeferred(id)) {
		l.Logger.Warn(args...)
	}
}

func (l logger) Error(args ...any) {
	if l.level <= asynq.ErrorLevel {
		l.Logger.Error(args...)
	}
}

func (c *Conn) isDeferred(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, queue := range c.options.Queues {
		if a := c.running[Ref{Queue: queue, ID: id}]; a != nil && (!a.returnAt.IsZero() || a.lost) {
			return true
		}
	}
	return false
}
