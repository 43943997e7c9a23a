package secret

import (
	"bytes"
	"io"
	"strings"
)

// Stream returns a reader that strikes the secrets out of a reply, as RedactAnswer or else as
// Redact does. Its length stays the same, and only bytes that may begin a secret are held back.
func (s Set) Stream(r io.Reader, answer bool) io.Reader {
	m := &masker{from: r}
	for _, key := range s.keys {
		m.secrets = append(m.secrets, []byte(key))
	}
	for _, word := range s.words {
		if answer {
			word = "Bearer " + word
		}
		m.secrets = append(m.secrets, []byte(word))
	}
	if len(m.secrets) == 0 {
		return r
	}
	return m
}

type masker struct {
	from    io.Reader
	secrets [][]byte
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
		m.ready = len(m.text) - m.mask()
	}
	n := copy(p, m.text[:m.ready])
	m.text, m.ready = m.text[:copy(m.text, m.text[n:])], m.ready-n
	if len(m.text) == 0 {
		return n, m.err
	}
	return n, nil
}

// mask returns how many bytes at the end must wait for what follows.
func (m *masker) mask() (held int) {
	for _, secret := range m.secrets {
		for rest := m.text; bytes.Contains(rest, secret); rest = rest[len(secret):] {
			rest = rest[bytes.Index(rest, secret):]
			copy(rest[:len(secret)], "[redacted]"+strings.Repeat("#", len(secret)))
		}
		for n := min(len(secret)-1, len(m.text)); n > held && m.err == nil; n-- {
			if bytes.HasSuffix(m.text, secret[:n]) {
				held = n
			}
		}
	}
	return held
}
