package config

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/sluice/sluice/internal/filestore"
	"github.com/sluice/sluice/internal/httptask"
	"github.com/sluice/sluice/internal/limit"
	"github.com/sluice/sluice/throttle"
)

const (
	leastEvery    = 10 * time.Millisecond
	maxJobTimeout = 30 * 24 * time.Hour
)

func readJob(n node, dialect *dialectReader) *httptask.Job {
	job := &httptask.Job{}
	n.fields(map[string]func(node){
		"route":  func(n node) { job.Routes, dialect.uses = limit.KeysOf(n.names()), append(dialect.uses, n) },
		"poll":   func(n node) { job.Poll = n.call(http.MethodGet) },
		"result": func(n node) { job.Result = n.call(http.MethodGet) },
		"cancel": func(n node) { job.Cancel = n.call(http.MethodPost) },
		"hosts":  func(n node) { job.Hosts = readHosts(n) },
		"done":   func(n node) { job.Done = readConditions(n) },
		"failed": func(n node) { job.Failed = readConditions(n) },
		"every": func(n node) {
			if job.Every = n.duration(); job.Every < leastEvery {
				n.fail("must be at least %v", leastEvery)
			}
		},
		"timeout": func(n node) {
			if job.Timeout = n.duration(); job.Timeout > maxJobTimeout {
				n.fail("must be at most 720h")
			}
		},
		"rate": func(n node) {
			var err error
			job.Rate, err = throttle.ParseRate(n.text())
			if err != nil {
				n.fail("%v", err)
			}
		},
	})
	n.require("poll", "done")
	return job
}

// template reads a text with a {{field}} in it. YAML takes one that begins so, and has no quotes, for a mapping.
func (n node) template() string {
	if n.yaml.Kind == yaml.MappingNode {
		n.fail(`must be text; a value that begins with a brace needs quotes, as in "{{url}}"`)
	}
	return n.text()
}

func (n node) call(usualMethod string) httptask.Call {
	call, err := httptask.ParseCall(n.template(), usualMethod)
	if err != nil {
		n.fail("%v", err)
	}
	return call
}

func readConditions(n node) (conditions []httptask.Condition) {
	n.oneOrMore(func(n node) {
		var c httptask.Condition
		n.fields(map[string]func(node){
			"field":  func(n node) { c.Field = n.jsonPath() },
			"equals": func(n node) { c.Equals = n.texts() },
		})
		n.require("field")
		conditions = append(conditions, c)
	})
	return conditions
}

func readHosts(n node) (hosts httptask.Hosts) {
	n.oneOrMore(func(n node) {
		host, err := httptask.ParseHost(n.text())
		if err != nil {
			n.fail("%v", err)
		}
		hosts = append(hosts, host)
	})
	return hosts
}

func readSave(n node) *httptask.Save {
	save := &httptask.Save{}
	n.fields(map[string]func(node){
		"from": func(n node) { save.From = n.jsonPath() },
		"to": func(n node) {
			var err error
			save.To, err = filestore.ParseTarget(n.template())
			if err != nil {
				n.fail("%v", err)
			}
			for _, field := range save.To.Fields() {
				if !slices.Contains(httptask.TaskFields, field) {
					n.fail("a task has no {{%.40s}}; it has %s", field, strings.Join(httptask.TaskFields, ", "))
				}
			}
			if len(save.To.Fields()) == 0 {
				n.fail("names one file for all tasks; put {{custom_id}} or {{task_id}} in it, or end a folder with a slash")
			}
		},
	})
	n.require("to")
	return save
}
