package upstream

import (
	"bytes"
	"net/http"

	"github.com/sluice/sluice/internal/line"
)

// This file finds the 200 that has no answer, where an AI provider owes one.

// generationRoutes are the ends of the paths whose replies always have a body, and whose streams mark their end.
// A transcription is not among them, since that of a silence is empty.
var generationRoutes = []string{
	"/completions", "/responses", "/messages", "/embeddings", "/images/generations", "/images/edits", "/audio/speech",
	":generateContent", ":streamGenerateContent", ":embedContent", ":batchEmbedContents", ":predict", "/interactions",
}

func (d Dialect) owesAnswer(t target, status int) bool {
	return d.generates && status == http.StatusOK && t.method == http.MethodPost && t.endsInAny(generationRoutes)
}

// withAnswer turns a success into a failure of the API's if its body, which has been read to its end, lacks the answer.
func (c *call) withAnswer(reply Reply, h heard) Reply {
	var lacks *line.NoAnswerError
	switch {
	case !c.owesAnswer || !c.reachedEnd || reply.Class != Accepted:
	case !h.unread && len(bytes.TrimSpace(h.body)) == 0:
		lacks = &line.NoAnswerError{Reason: "HTTP 200 with no answer: the body is blank"}
	case c.meter.IsUnfinishedStream():
		lacks = &line.NoAnswerError{Reason: "HTTP 200 with no whole answer: the stream closed with no end marker or finish reason"}
	}
	if lacks == nil || c.dialect.firstRule(h) != nil {
		return reply
	}
	c.bodyErr = lacks
	reply.Class, reply.Down, reply.Reason = Transient, true, lacks.Reason
	return reply
}
