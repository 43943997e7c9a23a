package config

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice/sluice/internal/sched"
)

// This file is ${file:PATH}: a value that is read from a file, and again when that changes.

const (
	maxValueBytes = 64 << 10
	lookEvery     = time.Second
)

// readValue returns a file's text without the space around it. Its errors do not quote that.
func readValue(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxValueBytes+1))
	value := strings.TrimSpace(string(data))
	switch {
	case err != nil:
		return "", err
	case len(data) > maxValueBytes:
		return "", fmt.Errorf("the file %s is larger than 64 KiB", path)
	case value == "":
		return "", fmt.Errorf("the file %s is empty", path)
	}
	return value, nil
}

// fromFile takes a relative path from the config's own folder.
func (n node) fromFile(path string) string {
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(n.file), path)
	}
	if _, read := n.files[path]; !read {
		var err error
		n.files[path], err = readValue(path)
		if err != nil {
			n.fail("%v", err)
		}
	}
	n.bytes += len(n.files[path])
	if n.bytes > mostExpanded {
		n.fail("the file expands to more than %d MiB", mostExpanded>>20)
		return ""
	}
	return n.files[path]
}

// Files lists the config's own file, and those that it has read values from.
func (c *Config) Files() []string { return append(slices.Collect(maps.Keys(c.files)), c.name) }

// Follow takes over a newer config's clients, and its base URLs and headers for the APIs that both have.
func (c *Config) Follow(newer *Config) {
	c.Gateway.clients.Store(newer.Gateway.clients.Load())
	for _, api := range c.APIs {
		if same, err := newer.API(api.Policy.Name); err == nil {
			api.Endpoints.Follow(same.Endpoints)
		}
	}
}

// Watch follows the files that values were read from, until the context ends. If one turns bad, the old value stays.
func (c *Config) Watch(ctx context.Context, log *zap.Logger) {
	seen := maps.Clone(c.files)
	for len(seen) > 0 && sched.Sleep(ctx, lookEvery) == nil {
		var changed []string
		for path, before := range seen {
			// Parse reports a file that cannot be read.
			seen[path], _ = readValue(path)
			if seen[path] != before {
				changed = append(changed, path)
			}
		}
		if len(changed) == 0 {
			continue
		}
		newer, err := Parse(c.name, c.source, ToCall)
		if err != nil {
			log.Error("a file that the config reads has turned bad, so the old values stay", zap.Error(err))
			continue
		}
		c.Follow(newer)
		log.Info("credentials were read again", zap.Strings("files", changed))
	}
}
