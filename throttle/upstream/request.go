package upstream

import (
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/sluice/sluice/internal/form"
	"github.com/sluice/sluice/internal/limit"
)

// request is an HTTP request whose body may have to be read before it is sent, and sent more than once.
type request struct {
	*http.Request
	// copied holds a form that its sender could give only once, or is nil.
	copied *os.File
	// account is that of the credentials which the request has, or has had for its last call.
	account limit.Account
	// renewed is set once it has gone again with a new credential.
	renewed bool
}

// describingJSON returns the JSON that describes the request's body, or nil for no body. A form is read only if the policy needs its fields.
func (r *request) describingJSON(spec *limit.Spec) (described []byte, err error) {
	kind := r.Header.Get("Content-Type")
	switch {
	case !hasBody(r.Request):
		return nil, nil
	case mayBeJSON(r.Request):
		r.Request, described, err = readable(r.Request)
	case form.Is(kind) && spec.ReadsBodies():
		described, err = r.formFields(kind)
	}
	if described == nil {
		described = []byte(form.Opaque)
	}
	return described, err
}

func (r *request) formFields(kind string) ([]byte, error) {
	if r.GetBody == nil {
		if err := r.copyToFile(); err != nil {
			return nil, fmt.Errorf("keeping the request's form in a temporary file: %w", err)
		}
	}
	body, err := r.GetBody()
	if err != nil {
		closeBody(r.Request)
		return nil, err
	}
	defer func() { _ = body.Close() }()
	return form.Fields(kind, body), nil
}

func (r *request) copyToFile() (err error) {
	defer closeBody(r.Request)
	r.copied, err = os.CreateTemp("", "sluice-upload-")
	if err != nil {
		return err
	}
	_ = os.Remove(r.copied.Name()) // where an open file cannot be removed, removeCopy does it
	size, err := io.Copy(r.copied, r.Body)
	if err != nil {
		return err
	}
	r.Request = r.WithContext(r.Context())
	r.ContentLength = size
	r.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(r.copied, 0, size)), nil }
	return r.rewind()
}

func (r *request) removeCopy() {
	if r.copied != nil {
		_ = r.copied.Close()
		_ = os.Remove(r.copied.Name())
	}
}

func (r *request) canRewind() bool { return !hasBody(r.Request) || r.GetBody != nil }

// rewind readies the request to be sent again.
func (r *request) rewind() (err error) {
	if hasBody(r.Request) {
		r.Request = r.WithContext(r.Context())
		r.Body, err = r.GetBody()
	}
	return err
}
