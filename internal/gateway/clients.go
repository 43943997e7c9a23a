package gateway

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/config"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/throttle"
)

// tokenHeaders is where SDKs send their keys.
var tokenHeaders = []string{"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key"}

// token is a client's token as a hash, so that every comparison takes the same time.
type token struct {
	sum    [sha256.Size]byte
	client *config.Client
}

func tokensOf(clients []config.Client) []token {
	tokens := make([]token, len(clients))
	for i := range clients {
		tokens[i] = token{sha256.Sum256([]byte(clients[i].Token)), &clients[i]}
	}
	return tokens
}

// identify returns the client whose token a request has, or nil.
func identify(tokens []token, header http.Header) (client *config.Client) {
	for _, name := range tokenHeaders {
		given := header.Get(name)
		if scheme, rest, _ := strings.Cut(given, " "); name == "Authorization" && (strings.EqualFold(scheme, "Bearer") || scheme == "token") {
			given = strings.TrimSpace(rest)
		}
		if given == "" {
			continue
		}
		sum := sha256.Sum256([]byte(given))
		for _, t := range tokens {
			if subtle.ConstantTimeCompare(sum[:], t.sum[:]) == 1 {
				client = t.client
			}
		}
	}
	return client
}

// minSearchedToken is the length under which a token could be part of any text by chance.
const minSearchedToken = 8

// hasToken reports whether some of a request's text holds its client's token.
func (r *request) hasToken(text string) bool {
	return len(r.client.Token) >= minSearchedToken && strings.Contains(text, r.client.Token)
}

// tenant is the request's, given what its payload asks for.
func (r *request) tenant(asked string) string {
	return cmp.Or(r.client.Tenant, r.Header.Get("Sluice-Tenant"), asked, r.client.Name)
}

// placement is the tenant, priority, affinity and member that a request gets: what its
// headers or else its payload ask for, as far as its client is allowed.
func (r *request) placement(asked throttle.Request) (throttle.Request, error) {
	if text := r.Header.Get("Sluice-Priority"); text != "" {
		var err error
		asked.Priority, err = strconv.Atoi(text)
		if err != nil {
			return asked, refuse(http.StatusBadRequest, "Sluice-Priority must be a whole number")
		}
	}
	asked.Priority = min(max(asked.Priority, -limit.MaxPriority), r.client.MaxPriority)
	asked.Tenant = r.tenant(asked.Tenant)
	asked.Affinity, asked.Member = cmp.Or(r.Header.Get("Sluice-Affinity"), asked.Affinity), cmp.Or(r.Header.Get("Sluice-Member"), asked.Member)
	if r.hasToken(asked.Tenant + " " + asked.Affinity + " " + r.rest) {
		return asked, refuse(http.StatusBadRequest, "the path, tenant or affinity holds the client's token, which must go no further than the gateway")
	}
	return asked, nil
}

const maxWait = 24 * time.Hour

// parseWait reads seconds, or a length of time such as "30s".
func parseWait(name, text string, usual time.Duration) (time.Duration, error) {
	if text == "" {
		return usual, nil
	}
	wait, err := time.ParseDuration(strings.Replace(text, "min", "m", 1))
	if err != nil {
		wait, err = time.ParseDuration(text + "s")
	}
	if err != nil || wait < 0 || wait > maxWait {
		return 0, refuse(http.StatusBadRequest, "%s must be seconds, or a length of time such as 500ms or 2min, of at most 24h", name)
	}
	return wait, nil
}
