package gateway

import (
	"sync"

	"github.com/sluice/sluice/internal/config"
)

// room is something of which a gateway has only so much: places for requests that wait, or bytes for their bodies.
//
// A client may fill the room up to three quarters. Beyond that it may hold no more than it leaves free,
// so some is always left for the others. A client's tenants share that client's part by the same rule.
type room struct {
	// least is how much a client that holds nothing can have even of a full room. One large body may fill a room.
	least int64

	mu       sync.Mutex
	total    int64
	byClient map[string]int64
	byTenant map[holder]int64
}

// holder is whose a request is, as far as its headers say.
type holder struct {
	client, tenant string
	// These are set if the gateway has other clients, and if the client may have other tenants.
	otherClients, otherTenants bool
}

func holderOf(client *config.Client, clients int, tenant string) holder {
	return holder{client.Name, tenant, clients > 1, client.Tenant == ""}
}

// share is the most that one holder may have of a room of some size, while the others hold an amount.
func share(size, others int64) int64 {
	return max(size*3/4-others, (size-others)/2)
}

// hold is one request's part of a room.
type hold struct {
	room   *room
	holder holder
	size   int64
	// amount is guarded by the room's lock.
	amount int64
}

// hold begins a request's part, of nothing so far. size is the room's, which a reload may change.
func (r *room) hold(h holder, size int64) *hold { return &hold{room: r, holder: h, size: size} }

// fits reports whether the request may have n more. The only request of a client or
// a tenant may pass their share, or the largest bodies could never be sent. The room's lock is held.
func (h *hold) fits(n int64) bool {
	r := h.room
	ofClient, ofTenant := r.byClient[h.holder.client], r.byTenant[h.holder]
	isClientsOnly, isTenantsOnly := ofClient == h.amount, ofTenant == h.amount
	if isClientsOnly && h.amount+n <= r.least {
		return true
	}
	clientsPart := h.size - (r.total - ofClient)
	if h.holder.otherClients && !isClientsOnly {
		clientsPart = share(h.size, r.total-ofClient)
	}
	if h.holder.otherTenants && !isTenantsOnly {
		return ofTenant+n <= share(clientsPart, ofClient-ofTenant)
	}
	return ofClient+n <= clientsPart
}

// wouldFit reports whether grow would now succeed.
func (h *hold) wouldFit(n int64) bool {
	h.room.mu.Lock()
	defer h.room.mu.Unlock()
	return h.fits(n)
}

// grow takes n more, and reports whether there was room.
func (h *hold) grow(n int64) bool {
	h.room.mu.Lock()
	defer h.room.mu.Unlock()
	if !h.fits(n) {
		return false
	}
	h.add(n)
	return true
}

// release gives back all that the request holds.
func (h *hold) release() {
	h.room.mu.Lock()
	defer h.room.mu.Unlock()
	h.add(-h.amount)
}

func (h *hold) add(n int64) {
	r := h.room
	if r.byClient == nil {
		r.byClient, r.byTenant = map[string]int64{}, map[holder]int64{}
	}
	h.amount += n
	r.total += n
	addTo(r.byClient, h.holder.client, n)
	addTo(r.byTenant, h.holder, n)
}

func addTo[K comparable](counts map[K]int64, key K, n int64) {
	counts[key] += n
	if counts[key] == 0 {
		delete(counts, key)
	}
}
