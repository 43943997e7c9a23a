package config

import (
	"strings"
	"sync/atomic"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
)

// Gateway is the settings of worker --gateway.
type Gateway struct {
	// MaxBody bounds a JSON body and MaxUpload any other. The other two bound what waits in one process.
	MaxBody, MaxUpload          int64
	MaxWaiting, MaxWaitingBytes int64
	// MaxStored bounds what one client's tasks take in one queue.
	MaxStored int64

	clients atomic.Pointer[[]Client]
}

// Client is one who may use the gateway.
type Client struct {
	Name, Token string
	// APIs is nil for all. Tenant is empty unless it is fixed.
	APIs        []string
	Tenant      string
	MaxPriority int
	// Trusted is set if the cost that its tasks state is believed, and it may act as any tenant.
	Trusted bool
}

// MayUse reports whether the client is fit for an API. Where each tenant has an account, to name a tenant is to act as that customer.
func (c *Client) MayUse(api *httptask.API) bool {
	return !api.Policy.OwnAccounts || c.Tenant != "" || c.Trusted
}

const maxClients = 10_000

func newGateway() *Gateway {
	g := &Gateway{MaxBody: 32 << 20, MaxUpload: 512 << 20, MaxWaiting: 10_000, MaxWaitingBytes: 256 << 20, MaxStored: 1 << 30}
	g.clients.Store(new([]Client))
	return g
}

// Clients returns the same pointer until a token changes. The caller must not change them.
func (g *Gateway) Clients() *[]Client { return g.clients.Load() }

func (c *Config) readGateway(n node) {
	g := c.Gateway
	var clients []Client
	named := map[string]string{}
	n.fields(map[string]func(node){
		"max_body_bytes":    func(n node) { g.MaxBody = n.integer(1, 256<<20) },
		"max_upload_bytes":  func(n node) { g.MaxUpload = n.integer(1, 64<<30) },
		"max_waiting":       func(n node) { g.MaxWaiting = n.integer(1, 1_000_000) },
		"max_waiting_bytes": func(n node) { g.MaxWaitingBytes = n.integer(1, 64<<30) },
		"max_stored_bytes":  func(n node) { g.MaxStored = n.integer(1, 1<<40) },
		"clients": func(n node) {
			n.each(func(name string, n node) {
				client := c.readClient(name, n)
				if other, taken := named[client.Token]; taken {
					n.fail("has the same token as %s", other)
				} else if len(clients) == maxClients {
					n.fail("the most is %d clients", maxClients)
				}
				named[client.Token], clients = name, append(clients, client)
			})
		},
	})
	g.clients.Store(&clients)
}

func (c *Config) readClient(name string, n node) Client {
	client := Client{Name: name}
	n.fields(map[string]func(node){
		"token":        func(n node) { client.Token = strings.TrimSpace(headerValue(n)) },
		"tenant":       func(n node) { client.Tenant = n.text() },
		"max_priority": func(n node) { client.MaxPriority = int(n.integer(-limit.MaxPriority, limit.MaxPriority)) },
		"trusted":      func(n node) { client.Trusted = n.boolean() },
		"apis": func(n node) {
			client.APIs = []string{}
			n.items(func(n node) {
				if _, err := c.API(n.text()); err != nil {
					n.fail("%v", err)
				}
				client.APIs = append(client.APIs, n.text())
			})
		},
	})
	if client.Token == "" {
		n.fail("token is missing")
	}
	return client
}
