package gateway

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"
)

// upload is a body that goes to a temporary file as it arrives, and is sent from there while
// the file grows. So the body takes no memory, it can be sent again, and a client that leaves is noticed.
type upload struct {
	file *os.File

	mu   sync.Mutex
	grew *sync.Cond
	size int64
	// end is io.EOF once all has arrived, or why the rest never will.
	end error
}

// startUpload calls failed if the body cannot be had whole. stop must be called before the handler returns.
func (g *Gateway) startUpload(r *request, failed func(error)) (u *upload, stop func(), err error) {
	most := r.bounds.MaxUpload
	m := &metered{r: r, setting: "max_upload_bytes", maxBytes: most, hold: g.onDisk.hold(r.holder, uploadsOnDisk*most)}
	if err := m.announced(); err != nil {
		return nil, nil, err
	}
	u = &upload{}
	u.grew = sync.NewCond(&u.mu)
	u.file, err = os.CreateTemp("", "sluice-upload-")
	if err != nil {
		return nil, nil, g.cannotStore(err)
	}
	_ = os.Remove(u.file.Name()) // where an open file cannot be removed, stop does it
	control := http.NewResponseController(r.w)
	_ = control.EnableFullDuplex() // the API may answer before it has read all
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, err := io.Copy(u, m)
		if err != nil && !errors.As(err, new(*refusal)) && !errors.Is(err, os.ErrClosed) {
			err = g.cannotStore(err)
		}
		if err != nil {
			failed(err)
		}
		u.mu.Lock()
		defer u.mu.Unlock()
		u.end = cmp.Or(err, io.EOF)
		u.grew.Broadcast()
	}()
	return u, func() {
		_ = u.file.Close()
		_ = os.Remove(u.file.Name())
		for tick := time.Tick(10 * time.Millisecond); ; {
			select {
			case <-done:
				m.hold.release()
				return
			case <-tick:
				_ = control.SetReadDeadline(time.Now()) // it ends a read that waits for the client
			}
		}
	}, nil
}

func (g *Gateway) cannotStore(err error) error {
	g.log.Error("the gateway cannot store an upload", zap.Error(err))
	return refuse(http.StatusServiceUnavailable, "the gateway cannot store the upload")
}

func (u *upload) Write(p []byte) (int, error) {
	n, err := u.file.Write(p)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.size += int64(n)
	u.grew.Broadcast()
	return n, err
}

// open returns a reader of the body from its start.
func (u *upload) open() (io.ReadCloser, error) { return io.NopCloser(&follower{upload: u}), nil }

type follower struct {
	upload *upload
	offset int64
}

func (f *follower) Read(p []byte) (int, error) {
	u := f.upload
	u.mu.Lock()
	for u.size == f.offset && u.end == nil {
		u.grew.Wait()
	}
	left, end := u.size-f.offset, u.end
	u.mu.Unlock()
	if left == 0 {
		return 0, end
	}
	n, err := u.file.ReadAt(p[:min(int64(len(p)), left)], f.offset)
	f.offset += int64(n)
	return n, err
}
