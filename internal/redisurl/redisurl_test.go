package redisurl_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/redisurl"
)

func TestWrongURLsAreExplainedWithoutTheirPasswords(t *testing.T) {
	for url, want := range map[string]string{
		"127.0.0.1:6379":                                                      "must begin with redis://",
		"http://:hunter2@127.0.0.1:1":                                         "must begin with redis://",
		"redis+ring://:hunter2@127.0.0.1:1":                                   "must begin with redis://",
		"redis://:hunter2@127.0.0.1:1/first":                                  "invalid database number",
		"redis+cluster://:hunter2@127.0.0.1:1?pool=2":                         "unexpected option: pool",
		"redis+sentinel://:hunter2@127.0.0.1:1?pool=2":                        "unexpected option: pool",
		"rediss://:hunter2@127.0.0.1:1?tls_ca=redisurl.go":                    "holds no PEM certificate",
		"rediss+cluster://:hunter2@127.0.0.1:1?tls_cert=missing":              "tls_cert and tls_key: open missing",
		"rediss+sentinel://:hunter2@127.0.0.1:1?master_name=m&tls_ca=missing": "tls_ca: open missing",
		"redis://:hunter2/x@127.0.0.1":                                        "not a URL",
		"redis://:123/hunter2@127.0.0.1":                                      "not a URL",
		"redis://:123?hunter2@127.0.0.1":                                      "not a URL",
		"redis://:123#hunter2@127.0.0.1":                                      "not a URL",
		"redis+sentinel://:hunter2@127.0.0.1:1":                               "master_name",
		"redis://:hunter2@127.0.0.1:1?tls_ca=ca.pem":                          "need rediss://",
		"rediss://:hunter2@127.0.0.1:1?tls_ca=missing":                        "tls_ca: open missing",
	} {
		_, _, err := redisurl.Open(url)
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "hunter2") {
			t.Errorf("%s: got %v, want %s", url, err, want)
		}
	}
}
