package gateway

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/config"
)

// keyPlaces names the headers and the query parameters in which a request may have its token.
type keyPlaces struct{ headers, parameters []string }

// usualPlaces is where the best-known SDKs send their keys.
var usualPlaces = keyPlaces{[]string{"Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key"}, []string{"key"}}

// and adds the places in which an API's own config may have its key.
func (k keyPlaces) and(headers, parameters []string) keyPlaces {
	return keyPlaces{union(k.headers, headers), union(k.parameters, parameters)}
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// tokens has the clients by the hashes of their tokens, so that the time of a look-up says nothing of a token.
type tokens map[[sha256.Size]byte]*config.Client

func tokensOf(clients []config.Client) tokens {
	all := tokens{}
	for i := range clients {
		all[sha256.Sum256([]byte(clients[i].Token))] = &clients[i]
	}
	return all
}

// identify returns the client whose token a request has, or nil.
func (t tokens) identify(r *http.Request, places keyPlaces) *config.Client {
	var given []string
	for _, name := range places.headers {
		given = append(given, credentialsIn(r.Header.Get(name))...)
	}
	if r.URL.RawQuery != "" {
		query := r.URL.Query()
		for _, name := range places.parameters {
			given = append(given, query[name]...)
		}
	}
	for _, text := range given {
		if client := t[sha256.Sum256([]byte(text))]; client != nil {
			return client
		}
	}
	return nil
}

// credentialsIn lists what in a header's value may be a key: all of it, or what follows
// a scheme, as in "Bearer KEY" and "Token token=KEY", or the user or password of "Basic".
func credentialsIn(value string) []string {
	scheme, rest, hasScheme := strings.Cut(value, " ")
	rest = strings.TrimSpace(rest)
	switch {
	case value == "":
		return nil
	case !hasScheme:
		return []string{value}
	case strings.EqualFold(scheme, "Basic"):
		pair, _ := base64.StdEncoding.DecodeString(rest) // some APIs take the key itself after "Basic"
		user, password, _ := strings.Cut(string(pair), ":")
		return []string{rest, user, password}
	}
	_, parameter, _ := strings.Cut(rest, "=")
	return []string{rest, value, strings.Trim(parameter, `"`)}
}

// minSearchedToken is the length under which a token could be part of any text by chance.
const minSearchedToken = 8

// hasToken reports whether some of a request's text holds its client's token.
func (r *request) hasToken(text string) bool {
	return len(r.client.Token) >= minSearchedToken && strings.Contains(text, r.client.Token)
}

// isTokenHeader reports whether a header is the gateway's business, and must not reach the API.
func (r *request) isTokenHeader(name string, values []string) bool {
	if slices.Contains(usualPlaces.headers, name) || slices.ContainsFunc(values, r.hasToken) {
		return true
	}
	return slices.Contains(r.api.keyPlaces.headers, name) && slices.Contains(credentialsIn(values[0]), r.client.Token)
}

// isTokenParameter is isTokenHeader for a query's name=value.
func (r *request) isTokenParameter(pair string) bool {
	text, _ := url.QueryUnescape(pair) // one that does not decode is judged as it is
	name, value, _ := strings.Cut(text, "=")
	return r.hasToken(pair) || r.hasToken(text) || value == r.client.Token && slices.Contains(r.api.keyPlaces.parameters, name)
}
