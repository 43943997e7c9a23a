package config_test

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/config"
)

func TestFaultsOfJobsAndFilesNameTheirPlace(t *testing.T) {
	const done = "done: {field: status}"
	for settings, want := range map[string]string{
		`job: {poll: "/a/{{id}}"}`:                                   "apis.a.job: done is missing",
		"job:\n      poll: {{url}}\n      " + done:                   "job.poll: must be text; a value that begins with a brace needs quotes",
		`job: {poll: /a, ` + done + `}`:                              "job.poll: must name a field of the submit's reply",
		`job: {poll: "/../{{id}}", ` + done + `}`:                    `job.poll: url must stay under base_url`,
		`job: {poll: "FETCH /{{id}}", ` + done + `}`:                 `job.poll: method "FETCH"`,
		`job: {route: make, poll: "/{{id}}", ` + done + `}`:          `job.route: no route is called "make"`,
		`job: {every: 1ms, poll: "/{{id}}", ` + done + `}`:           "job.every: must be at least 10ms",
		`job: {poll: "/{{id}}", done: {equals: ok}}`:                 "job.done: field is missing",
		`download_hosts: ["https://cdn.example.com"]`:                "download_hosts[0]: must be a host with no scheme",
		`download_hosts: ["*"]`:                                      "download_hosts[0]: must be a host",
		`save: {from: output}`:                                       "save: to is missing",
		`save: {to: "out/{{title}}.png"}`:                            "save.to: a task has no {{title}}",
		`save: {to: out/one.png}`:                                    "save.to: names one file for all tasks",
		`save: {from: "output[0]", to: "s3://bucket/{{custom_id}}"}`: "save.from: must be a path such as",
	} {
		_, err := config.Parse("c.yaml", []byte("apis:\n  a:\n    base_url: https://example.com\n    "+settings), config.ToCall)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", settings, err, want)
		}
	}
}
