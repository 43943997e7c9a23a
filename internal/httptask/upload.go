package httptask

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"os"
	"path/filepath"

	"github.com/tidwall/gjson"

	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/prompt"
)

// MultipartType is the Content-Type by which a payload has the fields of its JSON body sent as a multipart form.
const MultipartType = "multipart/form-data"

// Local is what a batch gives a task that runs in its own process. A payload never names a local path.
type Local struct {
	// Cells has the row's values for its file's name.
	Cells map[string]filestore.Value
	// Parts are the files of the task's form, and Inserts those that its JSON body has in base64.
	Parts   []Part
	Inserts []Insert
}

// LocalFile is a file that has been checked. Name is under Folder, and no link is followed out of that.
type LocalFile struct {
	Folder, Name string
	Size         int64
}

// Part is a file as a field of a form.
type Part struct {
	Field string
	LocalFile
}

// Insert is a file that goes into a body, after so many of the body's own bytes.
type Insert struct {
	After int
	LocalFile
}

// Digest stands for every byte of the files that are sent, and for where in the request each goes.
func (l Local) Digest() ([]byte, error) {
	var all upload
	for _, part := range l.Parts {
		all = append(all, piece{text: fmt.Appendf(nil, "%q %q %d ", part.Field, filepath.Ext(part.Name), part.Size), file: &part.LocalFile})
	}
	for _, insert := range l.Inserts {
		all = append(all, piece{text: fmt.Appendf(nil, "%d %d ", insert.After, insert.Size), file: &insert.LocalFile})
	}
	hash := sha256.New()
	err := all.writeTo(hash)
	return hash.Sum(nil), err
}

// InsertedBytes is how much the inserts add to a body.
func (l Local) InsertedBytes() (size int64) {
	for _, insert := range l.Inserts {
		size += int64(base64.StdEncoding.EncodedLen(int(insert.Size)))
	}
	return size
}

// WithInserts returns a JSON body as it is sent.
func (l Local) WithInserts(body []byte) ([]byte, error) {
	if len(l.Inserts) == 0 {
		return body, nil
	}
	whole := bytes.NewBuffer(make([]byte, 0, int64(len(body))+l.InsertedBytes()))
	err := withInserts(body, l.Inserts).writeTo(whole)
	return whole.Bytes(), err
}

type localKey struct{}

// WithLocal returns the context of a task that has local files or cells.
func WithLocal(ctx context.Context, l Local) context.Context {
	return context.WithValue(ctx, localKey{}, l)
}

func localOf(ctx context.Context) Local {
	l, _ := ctx.Value(localKey{}).(Local)
	return l
}

// upload is a body whose files are read only as it is sent.
type upload []piece

// piece is some text, and then a file unless it is the last.
type piece struct {
	text     []byte
	file     *LocalFile
	isBase64 bool
}

func withInserts(body []byte, inserts []Insert) (u upload) {
	done := 0
	for _, insert := range inserts {
		u, done = append(u, piece{body[done:insert.After], &insert.LocalFile, true}), insert.After
	}
	return append(u, piece{text: body[done:]})
}

// multipartOf returns a form with a body's fields and then some files, and the form's type. A list is its field, once for each item.
func multipartOf(body []byte, parts []Part) (u upload, contentType string) {
	// Writing to memory cannot fail.
	var text bytes.Buffer
	form := multipart.NewWriter(&text)
	gjson.ParseBytes(body).ForEach(func(name, value gjson.Result) bool {
		for _, item := range value.Array() {
			if name.Str != prompt.Files {
				_ = form.WriteField(name.Str, fieldText(item))
			}
		}
		return true
	})
	for _, part := range parts {
		name := filepath.Base(part.Name)
		_, _ = form.CreatePart(textproto.MIMEHeader{
			"Content-Disposition": {multipart.FileContentDisposition(part.Field, name)}, "Content-Type": {filestore.TypeByName(name)},
		})
		u = append(u, piece{text: bytes.Clone(text.Bytes()), file: &part.LocalFile})
		text.Reset()
	}
	_ = form.Close()
	return append(u, piece{text: text.Bytes()}), form.FormDataContentType()
}

// attachTo makes the upload a request's body. It fails for a file that has changed since it was checked.
func (u upload) attachTo(req *http.Request) error {
	req.ContentLength = 0
	for _, p := range u {
		req.ContentLength += int64(len(p.text))
		if p.file == nil {
			continue
		}
		if info, err := os.Stat(filepath.Join(p.file.Folder, p.file.Name)); err != nil || info.Size() != p.file.Size {
			return failure{fmt.Sprintf("the file %s has changed, or is gone, since the batch began", p.file.Name), true}
		}
		if p.isBase64 {
			req.ContentLength += int64(base64.StdEncoding.EncodedLen(int(p.file.Size)))
		} else {
			req.ContentLength += p.file.Size
		}
	}
	req.GetBody = func() (io.ReadCloser, error) {
		r, w := io.Pipe()
		go func() { w.CloseWithError(u.writeTo(w)) }()
		return r, nil
	}
	req.Body, _ = req.GetBody()
	return nil
}

func (u upload) writeTo(w io.Writer) error {
	for _, p := range u {
		if _, err := w.Write(p.text); err != nil {
			return err
		}
		if p.file != nil {
			if err := p.writeFile(w); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p piece) writeFile(w io.Writer) error {
	file, err := os.OpenInRoot(p.file.Folder, p.file.Name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if !p.isBase64 {
		_, err = io.CopyN(w, file, p.file.Size)
		return err
	}
	buffered := bufio.NewWriterSize(w, 32<<10)
	encoder := base64.NewEncoder(base64.StdEncoding, buffered)
	_, err = io.CopyN(encoder, file, p.file.Size)
	return errors.Join(err, encoder.Close(), buffered.Flush())
}
