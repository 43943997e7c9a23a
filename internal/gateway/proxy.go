package gateway

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/form"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/line"
	"github.com/sluice/sluice/internal/sentbody"
	"github.com/sluice/sluice/throttle"
)

// connections is how many idle connections are kept to each host.
const connections = 512

// buffers holds the buffers through which replies are copied.
type buffers struct{ pool sync.Pool }

const bufferBytes = 32 << 10

func (b *buffers) Get() []byte {
	if kept, ok := b.pool.Get().(*[bufferBytes]byte); ok {
		return kept[:]
	}
	return make([]byte, bufferBytes)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferBytes]byte)(buffer)) }

var errRemoved = refuse(http.StatusNotFound, "the API has been taken out of the config")

// newAPI returns an API as the gateway serves it. former is the same API under the config before, or nil.
func (g *Gateway) newAPI(configured *httptask.API, limiter *throttle.Limiter, former *api) *api {
	a := &api{API: configured, limiter: limiter, keyPlaces: usualPlaces.and(configured.Endpoints.Names())}
	if former != nil {
		a.open, a.close = former.open, former.close
	} else {
		a.open, a.close = context.WithCancelCause(g.open)
	}
	a.proxy = &httputil.ReverseProxy{
		Transport: a.NewTransport(limiter, connections), BufferPool: &buffers{}, ErrorLog: log.New(io.Discard, "", 0),
		Rewrite: rewrite, ModifyResponse: screen,
		ErrorHandler: func(_ http.ResponseWriter, r *http.Request, err error) { proxyRequestOf(r).failure = err },
	}
	return a
}

func (g *Gateway) proxy(r *request) error {
	p := &proxyRequest{request: r, ctx: r.Context(), gateway: g}
	if err := p.readOptions(); err != nil {
		return err
	}
	if r.isUpload() {
		var cancel context.CancelCauseFunc
		p.ctx, cancel = context.WithCancelCause(p.ctx)
		defer cancel(nil)
		body, stop, err := g.startUpload(r, cancel)
		if err != nil {
			return err
		}
		defer stop()
		p.described = p.useUpload(body)
	} else {
		body, err := r.readBody()
		if err != nil {
			return err
		}
		p.described = p.useBody(body)
	}
	// The request waits here, before the proxy has copied it, so that waiting requests take little memory.
	err := p.firstTurn()
	if err == nil {
		err = p.pass()
	}
	if err != nil {
		return cmp.Or(context.Cause(p.ctx), err)
	}
	return nil
}

// readsForm reports whether the request's body is a form whose fields may change what it asks of the limiter.
func (p *proxyRequest) readsForm() bool {
	return line.Of(p.api.limiter).Spec().ReadsBodies() && form.Is(p.Header.Get("Content-Type"))
}

// useUpload gives the request a body that is on the disk. It returns the JSON that describes the call.
// A form's fields may follow its files, so such a form has arrived whole by then.
func (p *proxyRequest) useUpload(body *upload) (described []byte) {
	p.getBody = body.open
	if !p.readsForm() {
		return []byte(form.Opaque)
	}
	start := time.Now()
	described = form.Fields(p.Header.Get("Content-Type"), &follower{upload: body})
	p.until = p.until.Add(time.Since(start)) // the time that the client took is no wait in line
	return described
}

// useBody gives the request a body that is in memory. It returns the JSON that describes the call, or nil for no body.
func (p *proxyRequest) useBody(body []byte) (described []byte) {
	p.ContentLength = int64(len(body))
	if len(body) == 0 {
		return nil
	}
	p.inMemory = sentbody.New(body)
	p.getBody = p.inMemory.Open
	text := bytes.TrimLeft(body, " \t\r\n\uFEFF")
	if bytes.HasPrefix(text, []byte("{")) {
		return text
	}
	if p.readsForm() {
		return form.Fields(p.Header.Get("Content-Type"), bytes.NewReader(body))
	}
	return []byte(form.Opaque)
}

// rewrite takes out of a request all that is for the gateway, or could send it elsewhere. The API's own headers come later.
func rewrite(pr *httputil.ProxyRequest) {
	p, out := proxyRequestOf(pr.In), pr.Out
	out.URL, out.Host, out.TransferEncoding, out.Trailer = p.api.Address(p.path), "", nil, nil
	if p.getBody != nil {
		out.GetBody = p.getBody
		out.Body, _ = p.getBody() // it cannot fail
	}
	maps.DeleteFunc(out.Header, func(name string, values []string) bool {
		return p.isTokenHeader(name, values) || slices.Contains(httptask.Reserved, name) || name == "Cookie" || name == "Expect" ||
			strings.HasPrefix(name, "Sluice-") || strings.HasPrefix(name, "X-Forwarded-")
	})
}

// screen keeps the API's credentials out of its reply, and has its addresses lead through the gateway.
func screen(resp *http.Response) error {
	p := proxyRequestOf(resp.Request)
	p.place.release()
	p.described = nil
	p.inMemory.Drop()
	p.memory.release()
	links := links{p, resp}
	if err := links.leadFields(); err != nil {
		return err
	}
	resp.Header.Del("Set-Cookie")
	resp.Header.Del("Alt-Svc")
	secrets := p.api.Endpoints.SecretsFor(resp.Request.Context())
	for name, values := range resp.Header {
		for i := range values {
			values[i] = secrets.RedactText(links.leadHeader(name, values[i]))
		}
	}
	if member := throttle.MemberOf(resp.Request.Context()); member != "" {
		resp.Header.Set("Sluice-Member", member)
	}
	httptask.ReadThrough(resp, secrets.Stream(resp.Body, resp.StatusCode/100 == 2))
	return nil
}
