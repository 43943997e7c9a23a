package tokenservice

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/sluice/sluice/internal/credential"
)

// OAuth2 is a client that gets its tokens by OAuth's client credentials.
type OAuth2 struct {
	TokenURL, ClientID, ClientSecret string
	Scopes                           []string
	// Params has further fields of the request, such as audience.
	Params url.Values
}

// Source returns what keeps the client's token.
func (o OAuth2) Source() *credential.Source {
	client := newClient()
	config := &clientcredentials.Config{TokenURL: o.TokenURL, ClientID: o.ClientID, ClientSecret: o.ClientSecret, Scopes: o.Scopes, EndpointParams: o.Params}
	return credential.NewSource(fmt.Sprintf("%q", o), false, func(ctx context.Context, _ string, _ bool) (*credential.Credential, error) {
		token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
		if err != nil {
			return nil, oauth2Failure(err)
		}
		if len(token.AccessToken) > credential.MaxValueBytes || !httpguts.ValidHeaderFieldValue(token.AccessToken) {
			return nil, unusable("has a token that no header can hold")
		}
		c := &credential.Credential{Header: http.Header{"Authorization": {"Bearer " + token.AccessToken}}, Secrets: []string{token.AccessToken}}
		if !token.Expiry.IsZero() {
			c.Lasts = max(time.Until(token.Expiry), time.Second)
		}
		return c, nil
	})
}

func oauth2Failure(err error) *credential.Failure {
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return badStatus(refused.Response.StatusCode, refused.ErrorCode)
	}
	if errors.As(err, new(*url.Error)) {
		return unanswered(err)
	}
	// The body may only have been cut short.
	return &credential.Failure{Reason: "the token service's answer has no access_token"}
}
