package config

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/sluice/sluice/internal/credential"
	"github.com/sluice/sluice/internal/tokenservice"
)

// credentials is what the key of that name says. One of its fields is set, or for an API that has no such key neither.
type credentials struct {
	oauth2 *tokenservice.OAuth2
	lookup *tokenservice.Lookup
}

// read leaves the settings empty unless the purpose is to call.
func (c *credentials) read(n node, purpose Purpose) {
	n.fields(map[string]func(node){
		"oauth2": func(n node) {
			if c.oauth2 = new(tokenservice.OAuth2); purpose == ToCall {
				readOAuth2(n, c.oauth2)
			}
		},
		"lookup": func(n node) {
			if c.lookup = new(tokenservice.Lookup); purpose == ToCall {
				readLookup(n, c.lookup)
			}
		},
	})
	if (c.oauth2 == nil) == (c.lookup == nil) {
		n.fail("needs one of oauth2 and lookup")
	}
}

func readOAuth2(n node, o *tokenservice.OAuth2) {
	o.Params = url.Values{}
	n.fields(map[string]func(node){
		"token_url": func(n node) {
			if u := n.url(); u != nil {
				o.TokenURL = u.String()
			}
		},
		"client_id":     func(n node) { o.ClientID = n.text() },
		"client_secret": func(n node) { o.ClientSecret = n.text() },
		"scopes":        func(n node) { o.Scopes = strings.Fields(strings.Join(n.texts(), " ")) },
		"params":        func(n node) { n.each(func(name string, n node) { o.Params.Set(name, n.text()) }) },
	})
	n.require("token_url", "client_id", "client_secret")
}

func readLookup(n node, l *tokenservice.Lookup) {
	l.Headers = http.Header{}
	n.fields(map[string]func(node){
		"url":     func(n node) { l.URL = n.url() },
		"headers": func(n node) { readHeaders(n, l.Headers) },
	})
	n.require("url")
}

// source returns nil where the config has all the credentials itself.
func (c credentials) source(api string, hasBaseURL bool) *credential.Source {
	switch {
	case c.oauth2 != nil:
		return c.oauth2.Source()
	case c.lookup != nil:
		c.lookup.API, c.lookup.NeedsBaseURL = api, !hasBaseURL
		return c.lookup.Source()
	}
	return nil
}
