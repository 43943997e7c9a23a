// Package gateway lets any HTTP client stand in the fleet's line: as a proxy that
// waits its turn, and with tasks that outlive their caller.
package gateway

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/sluice/sluice/internal/broker"
	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/internal/service"
	"github.com/sluice/sluice/throttle"
	"github.com/sluice/sluice/worker"
)

const (
	headersWithin  = 10 * time.Second
	maxHeaderBytes = 64 << 10
	// shutdownGrace is how long requests that wait at a shutdown may still get their turn.
	shutdownGrace = 5 * time.Second
)

// Gateway is an http.Handler for the APIs of a service.
type Gateway struct {
	// Meter may be replaced before the gateway serves.
	Meter Meter

	rdb     redis.UniversalClient
	service *service.Service
	log     *zap.Logger
	tasks   *worker.Client
	store   *broker.Store
	// own is the client whose token the gateway has made, if it has.
	own *config.Client
	// open ends when requests are to stop waiting.
	open  context.Context
	close context.CancelCauseFunc

	view    atomic.Pointer[view]
	viewing sync.Mutex
	// These count the requests that have no reply yet, and their bodies in memory and on disk.
	waiting, inMemory, onDisk room
}

// view is a config as the gateway serves it.
type view struct {
	setup   *service.Setup
	clients *[]config.Client
	tokens  tokens
	apis    map[string]*api
}

type api struct {
	*httptask.API
	limiter   *throttle.Limiter
	proxy     *httputil.ReverseProxy
	keyPlaces keyPlaces
	// open ends as the gateway's does, or when a reload takes the API away.
	open  context.Context
	close context.CancelCauseFunc
}

// New returns a gateway. If the config has no clients, it makes a token and returns that too.
func New(rdb redis.UniversalClient, s *service.Service, log *zap.Logger) (g *Gateway, madeToken string) {
	g = &Gateway{Meter: noMeter{}, rdb: rdb, service: s, log: log, tasks: worker.NewClient(rdb, worker.ClientOptions{Retention: keptFor}), store: broker.NewStore(rdb)}
	g.open, g.close = context.WithCancelCause(context.Background())
	g.inMemory.least = usualBody
	if len(*s.Current().Gateway.Clients()) == 0 {
		madeToken = "sluice-" + rand.Text()
		g.own = &config.Client{Name: "default", Token: madeToken}
	}
	return g, madeToken
}

// current follows reloads and changes of a token.
func (g *Gateway) current() *view {
	setup := g.service.Current()
	if v := g.view.Load(); v != nil && v.setup == setup && v.clients == setup.Gateway.Clients() {
		return v
	}
	g.viewing.Lock()
	defer g.viewing.Unlock()
	setup = g.service.Current()
	old, v := cmp.Or(g.view.Load(), &view{}), &view{setup: setup, clients: setup.Gateway.Clients(), apis: map[string]*api{}}
	// The gateway's own token ends for good once the config has clients.
	if len(*v.clients) > 0 {
		v.tokens, g.own = tokensOf(*v.clients), nil
	} else if g.own != nil {
		v.tokens = tokensOf([]config.Client{*g.own})
	}
	for i, configured := range setup.APIs {
		name := configured.Policy.Name
		if old.setup == setup {
			v.apis[name] = old.apis[name]
		} else {
			v.apis[name] = g.newAPI(configured, setup.Limiters[i], old.apis[name])
		}
	}
	for name, former := range old.apis {
		if v.apis[name] == nil {
			former.close(errRemoved)
		}
	}
	if old.setup != setup {
		context.AfterFunc(setup.Replaced, func() { g.current() })
	}
	g.view.Store(v)
	return v
}

// request is an HTTP request that a known client has sent, for an API that it may use.
type request struct {
	*http.Request
	w      http.ResponseWriter
	client *config.Client
	api    *api
	bounds *config.Gateway
	// rest is the escaped path after the API's name.
	rest string
	// place is the request's among those that wait, and memory is what its body takes.
	holder        holder
	place, memory *hold
	// outcome is that of the last call that the proxy has made for it, or nil.
	outcome atomic.Pointer[string]
}

// ServeHTTP routes by itself, since a ServeMux would answer some paths before the token is checked.
func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v := g.current()
	route, rest, _ := strings.Cut(strings.TrimPrefix(r.URL.EscapedPath(), "/"), "/")
	name, rest, _ := strings.Cut(rest, "/")
	places, policy, clientName := usualPlaces, "", ""
	if named := v.apis[name]; named != nil {
		places, policy = named.keyPlaces, name
	}
	client := v.tokens.identify(r, places)
	if client != nil {
		clientName = client.Name
	}
	if route != "proxy" && route != "tasks" {
		route = ""
	}
	// The proxy panics to cut a reply short, and the request then keeps this outcome, unless its client has left.
	outcome := failed
	defer func() {
		if outcome == failed && r.Context().Err() != nil {
			outcome = abandoned
		}
		g.Meter.CountRequest(policy, clientName, route, outcome)
	}()
	var err error
	known := &request{Request: r, w: w, client: client, api: v.apis[name], bounds: v.setup.Gateway, rest: rest}
	switch {
	case client == nil:
		w.Header().Set("WWW-Authenticate", "Bearer")
		err = refuse(http.StatusUnauthorized, "send a gateway client's token where your SDK sends its API key")
	case route == "":
		err = refuse(http.StatusNotFound, "the routes are /proxy/API/PATH and /tasks/API")
	case client.APIs != nil && !slices.Contains(client.APIs, name):
		err = refuse(http.StatusForbidden, "this client may use only these APIs: %s", strings.Join(client.APIs, ", "))
	case v.apis[name] == nil:
		err = refuse(http.StatusNotFound, "no API is called %.70q; there are: %s", name, strings.Join(slices.Sorted(maps.Keys(v.apis)), ", "))
	case !client.MayUse(v.apis[name].API):
		err = refuse(http.StatusForbidden, "%s has an account for each tenant, so its clients need a fixed tenant, or trusted: true", name)
	default:
		known.holder = holderOf(client, len(v.tokens), known.tenant(""))
		err = g.serve(known, route == "proxy")
	}
	switch {
	case err == nil:
		outcome = *cmp.Or(known.outcome.Load(), new(succeeded))
	case !hasLeft(r, err):
		answer := g.refusalFor(known.api, err)
		outcome = outcomeOfRefusal(answer, known.outcome.Load())
		writeError(w, known.api, client != nil, answer)
	}
}

func (g *Gateway) serve(r *request, proxied bool) error {
	r.place, r.memory = g.waiting.hold(r.holder, r.bounds.MaxWaiting), g.inMemory.hold(r.holder, r.bounds.MaxWaitingBytes)
	if !r.place.grow(1) {
		return refuse(http.StatusServiceUnavailable,
			"the requests that wait in this gateway fill its max_waiting of %d, or the part of it that one client or tenant may have", r.bounds.MaxWaiting)
	}
	defer r.place.release()
	defer r.memory.release()
	if proxied {
		return g.proxy(r)
	}
	return g.task(r)
}

// Serve serves until the context ends, and then lets replies finish, within the config's shutdown_timeout.
func (g *Gateway) Serve(ctx context.Context, listener net.Listener) {
	server := &http.Server{
		Handler: g, ReadHeaderTimeout: headersWithin, ReadTimeout: bodyStall, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: maxHeaderBytes,
		DisableGeneralOptionsHandler: true, ErrorLog: zap.NewStdLog(g.log),
	}
	go func() { _ = server.Serve(stallListener{listener, replyStall}) }() // it returns when it is shut down
	<-ctx.Done()
	defer time.AfterFunc(shutdownGrace, func() { g.close(refuse(http.StatusServiceUnavailable, "this gateway is shutting down")) }).Stop()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), cmp.Or(g.service.Current().ShutdownTimeout, limit.Forever))
	defer cancel()
	if server.Shutdown(grace) != nil {
		_ = server.Close()
	}
}
