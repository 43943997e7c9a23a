package secret

import (
	"io"
	"strings"
)

// Stream returns a reader that strikes the secrets out of a reply, as RedactAnswer or else as
// Redact does. Its length stays the same, and only bytes that may begin a secret are held back.
func (s Set) Stream(r io.Reader, answer bool) io.Reader {
	switch {
	case s.Longest() == 0:
		return r
	case answer:
		return &masker{from: r, finder: s.inAnswers}
	}
	return &masker{from: r, finder: s.anywhere}
}

type masker struct {
	from   io.Reader
	finder *finder
	// text has been read and masked. Its first `ready` bytes can be part of no further secret.
	text  []byte
	ready int
	err   error
}

func (m *masker) Read(p []byte) (int, error) {
	for m.ready == 0 && m.err == nil && len(p) > 0 {
		var n int
		n, m.err = m.from.Read(p)
		m.text = append(m.text, p[:n]...)
		m.mask()
	}
	n := copy(p, m.text[:m.ready])
	m.text, m.ready = m.text[:copy(m.text, m.text[n:])], m.ready-n
	if len(m.text) == 0 {
		return n, m.err
	}
	return n, nil
}

// mask makes as much of the text ready as it can.
func (m *masker) mask() {
	for {
		rest := m.text[m.ready:]
		found, v := m.finder.first(rest, m.err == nil)
		if v != present {
			m.ready += found.start
			return
		}
		copy(rest[found.start:found.end], mark+strings.Repeat("#", found.end-found.start))
		m.ready += found.end
	}
}
