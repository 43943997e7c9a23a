// Package config reads the commands' YAML file.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap/zapcore"
	"go.yaml.in/yaml/v3"

	"github.com/sluice/sluice/internal/httptask"
)

const mostBytes = 4 << 20

// Config is a checked config.
type Config struct {
	// Concurrency is 0 if each API is to have as many handlers as it needs.
	Concurrency     int
	ShutdownTimeout time.Duration
	LogLevel        zapcore.Level
	// Queues has every queue that an API uses, with its weight.
	Queues  map[string]int
	APIs    []*httptask.API
	Gateway *Gateway

	// name and source are the file's, and files has what was read from others.
	name   string
	source []byte
	files  map[string]string
	// requestSettings has each API's, by its name.
	requestSettings map[string]requestSettings
}

// Purpose says how much of the config a command needs.
type Purpose int

const (
	// ToCall reads all of it.
	ToCall Purpose = iota
	// ToManage leaves out base_url, headers, credentials and gateway, so that a command that calls no
	// API does not need the credentials.
	ToManage
	// ToDescribe is ToManage, but reads the base_url of an API that has routes, since they are under it.
	ToDescribe
)

// Load reads a file. Every error is an *Error.
func Load(path string, purpose Purpose) (*Config, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, &Error{File: path, Reason: errors.Unwrap(err).Error()}
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, mostBytes+1))
	if err != nil {
		return nil, &Error{File: path, Reason: errors.Unwrap(err).Error()}
	} else if len(data) > mostBytes {
		return nil, &Error{File: path, Reason: "the file is larger than 4 MiB"}
	}
	return Parse(path, data, purpose)
}

// Parse reads a config's text.
func Parse(name string, data []byte, purpose Purpose) (*Config, error) {
	var document, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	err := decoder.Decode(&document)
	if err == nil {
		err = decoder.Decode(&second)
		if err == nil && second.Content[0].Tag != "!!null" {
			return nil, &Error{File: name, Line: second.Line, Reason: "a config is one YAML document, and a second begins here"}
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		fault := &Error{File: name, Reason: strings.TrimPrefix(err.Error(), "yaml: ")}
		if _, scanErr := fmt.Sscanf(fault.Reason, "line %d:", &fault.Line); scanErr == nil {
			_, fault.Reason, _ = strings.Cut(fault.Reason, ": ")
		}
		fault.Reason = "not valid YAML: " + fault.Reason
		if strings.Contains(fault.Reason, "expected ',' or") {
			fault.Reason += `; between brackets, a value that has a brace needs quotes, as in ["/v0/{base}/"]`
		}
		return nil, fault
	}
	if len(document.Content) == 0 {
		return nil, &Error{File: name, Field: "apis", Reason: "the config names no API"}
	}
	root := node{&reader{file: name, lines: map[string]int{}, files: map[string]string{}}, document.Content[0], "", document.Content[0].Line}
	c := read(root, purpose)
	if root.err != nil {
		return nil, root.err
	}
	c.name, c.source, c.files = name, data, root.files
	return c, nil
}

func read(root node, purpose Purpose) *Config {
	c := Of()
	var gateway *node
	root.fields(map[string]func(node){
		"concurrency":      func(n node) { c.Concurrency = int(n.integer(1, 100_000)) },
		"shutdown_timeout": func(n node) { c.ShutdownTimeout = n.duration() },
		"log_level": func(n node) {
			if c.LogLevel.Set(n.text()) != nil {
				n.fail("must be debug, info, warn or error")
			}
		},
		"queues": func(n node) {
			n.each(func(name string, weight node) { c.Queues[name] = int(weight.integer(1, 1000)) })
		},
		"gateway": func(n node) { gateway = &n },
		"apis": func(n node) {
			n.each(func(name string, api node) { c.readAPI(name, api, purpose) })
		},
	})
	if len(c.APIs) == 0 {
		root.path = "apis"
		root.fail("the config names no API")
	}
	if gateway != nil && purpose == ToCall {
		c.readGateway(*gateway)
	}
	c.addQueues()
	return c
}

// Of returns a config that has some APIs, and else the defaults.
func Of(apis ...*httptask.API) *Config {
	c := &Config{Queues: map[string]int{}, APIs: apis, Gateway: newGateway(), requestSettings: map[string]requestSettings{}}
	c.addQueues()
	return c
}

func (c *Config) addQueues() {
	for _, api := range c.APIs {
		c.Queues[api.Queue] = max(c.Queues[api.Queue], 1)
	}
}

// API finds an API by name.
func (c *Config) API(name string) (*httptask.API, error) {
	if i := slices.IndexFunc(c.APIs, func(a *httptask.API) bool { return a.Policy.Name == name }); i >= 0 {
		return c.APIs[i], nil
	}
	var names []string
	for _, api := range c.APIs {
		names = append(names, api.Policy.Name)
	}
	return nil, fmt.Errorf("the config has no API called %q; it has: %s", name, strings.Join(names, ", "))
}
