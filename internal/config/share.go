package config

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/script"
)

// shared is what a producer with no config needs to know of an API. It holds nothing secret.
type shared struct {
	Queue   string        `json:"queue"`
	Dialect string        `json:"dialect"`
	Timeout time.Duration `json:"timeout"`
	// Path opens the route of each call. It is only the start of the base URL's, which may go on to hold a key.
	Path       string `json:"path,omitempty"`
	AtMostOnce bool   `json:"at_most_once,omitempty"`
	requestSettings
}

// publicPath matches the parts of a path that providers document: words, versions, and the name of a model.
var publicPath = regexp.MustCompile(`^(?:/(?:models|deployments)/[^/]+|/(?:v\d[a-z0-9.]{0,8}|[a-z]{1,12})\b)*`)

const apisKey = script.KeyPrefix + "apis"

// Share stores what a producer needs of each API, for as long as a policy is published.
func (c *Config) Share(ctx context.Context, rdb redis.UniversalClient) error {
	_, err := rdb.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, api := range c.APIs {
			s := shared{api.Queue, api.DialectName, api.Timeout, publicPath.FindString(api.Dialect.BasePath), api.AtMostOnce, c.requestSettings[api.Policy.Name]}
			data, _ := json.Marshal(s) // strings and integers cannot fail
			pipe.HSet(ctx, apisKey, api.Policy.Name, data)
		}
		pipe.Expire(ctx, apisKey, registry.PublishedFor)
		return nil
	})
	return err
}

// Recall fills in what a worker has shared of an API, if any has.
func Recall(ctx context.Context, rdb redis.UniversalClient, api *httptask.API) error {
	data, err := rdb.HGet(ctx, apisKey, api.Policy.Name).Bytes()
	if errors.Is(err, redis.Nil) {
		return nil
	} else if err != nil {
		return err
	}
	var s shared
	if err := json.Unmarshal(data, &s); err != nil {
		return err
	}
	api.Queue, api.Timeout, api.AtMostOnce = s.Queue, s.Timeout, s.AtMostOnce
	if dialect, err := Dialect(s.Dialect); err == nil { // a later release may know more
		api.Dialect = dialect
	}
	api.Dialect.BasePath = s.Path
	api.Dialect, err = s.apply(api.Dialect)
	return err
}
