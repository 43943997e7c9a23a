// Package redisurl opens the Redis that a command's --redis names.
package redisurl

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/redis/go-redis/v9"
)

var errScheme = errors.New("must begin with redis://, rediss://, redis+cluster:// or redis+sentinel://")

// Open returns a client, and the address without its credentials. It does not
// connect, and its errors never quote the URL.
func Open(text string) (rdb redis.UniversalClient, address string, err error) {
	if !strings.Contains(text, "://") {
		return nil, "", errScheme
	}
	u, err := url.Parse(text)
	// An @ with no user before the host is the end of a password that was cut short.
	if err != nil || u.User == nil && strings.Contains(text, "@") {
		return nil, "", errors.New("not a URL; in a password, write characters such as / and # as %2F and %23")
	}
	address = u.Host
	var topology string
	u.Scheme, topology, _ = strings.Cut(u.Scheme, "+")
	if u.Scheme != "redis" && u.Scheme != "rediss" || topology != "" && topology != "cluster" && topology != "sentinel" {
		return nil, "", errScheme
	}
	query := u.Query()
	take := func(name string) string {
		defer query.Del(name)
		return query.Get(name)
	}
	files := tlsFiles{take("tls_ca"), take("tls_cert"), take("tls_key")}
	sentinelUser, sentinelPassword := take("sentinel_username"), take("sentinel_password")
	u.RawQuery = query.Encode()

	switch topology {
	case "cluster":
		o, err := redis.ParseClusterURL(u.String())
		if err != nil {
			return nil, "", err
		}
		if o.TLSConfig != nil {
			o.TLSConfig.ServerName = "" // each node has its own
		}
		return opened(files.apply(o.TLSConfig), address, func() redis.UniversalClient { return redis.NewClusterClient(o) })
	case "sentinel":
		o, err := redis.ParseFailoverURL(u.String())
		if err != nil {
			return nil, "", err
		} else if o.MasterName == "" {
			return nil, "", errors.New("a Sentinel URL needs ?master_name=NAME")
		}
		// As in every other URL, the user and password are those of the data.
		if u.User != nil {
			o.Username, o.Password = o.SentinelUsername, o.SentinelPassword
		}
		o.SentinelUsername, o.SentinelPassword = sentinelUser, sentinelPassword
		if o.TLSConfig != nil {
			o.TLSConfig.ServerName = ""
		}
		return opened(files.apply(o.TLSConfig), address, func() redis.UniversalClient { return redis.NewFailoverClient(o) })
	}
	o, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, "", err
	}
	return opened(files.apply(o.TLSConfig), o.Addr, func() redis.UniversalClient { return redis.NewClient(o) })
}

func opened(err error, address string, open func() redis.UniversalClient) (redis.UniversalClient, string, error) {
	if err != nil {
		return nil, "", err
	}
	return open(), address, nil
}

type tlsFiles struct{ ca, cert, key string }

func (f tlsFiles) apply(config *tls.Config) error {
	if config == nil && f != (tlsFiles{}) {
		return errors.New("tls_ca, tls_cert and tls_key need rediss://")
	}
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return fmt.Errorf("tls_ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("tls_ca: %s holds no PEM certificate", f.ca)
		}
	}
	if f.cert != "" || f.key != "" {
		pair, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return fmt.Errorf("tls_cert and tls_key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return nil
}
