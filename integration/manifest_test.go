//go:build unix

package integration

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/sluice/sluice/internal/mockapi"
	"github.com/sluice/sluice/internal/rig"
	"github.com/sluice/sluice/internal/testredis"
)

type probe struct {
	HTTPGet struct{ Path string } `yaml:"httpGet"`
}

// manifest is what the test reads of all the documents in deploy/kubernetes.yaml.
type manifest struct {
	Data map[string]string
	Spec struct {
		Template struct {
			Spec struct {
				Containers []struct {
					Args  []string
					Ready probe `yaml:"readinessProbe"`
					Live  probe `yaml:"livenessProbe"`
				}
			}
		}
	}
}

func TestWorkerRunsAsTheManifestStartsIt(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile("../deploy/kubernetes.yaml")
	rig.Must(t, err)
	api, dir, status, gateway := mockapi.Start(mockapi.Quota{}), t.TempDir(), testredis.FreePort(t), testredis.FreePort(t)
	t.Cleanup(api.Close)
	here := strings.NewReplacer("/etc/sluice", dir, "/run/secrets/sluice", dir, "https://api.openai.com", api.URL, "0.0.0.0:8080", status, "0.0.0.0:8000", gateway)
	var m manifest
	for documents := yaml.NewDecoder(strings.NewReader(here.Replace(string(text)))); err == nil; {
		err = documents.Decode(&m)
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	for name, content := range map[string]string{"sluice.yaml": m.Data["sluice.yaml"], "openai": "key", "web": "token"} {
		rig.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	container := m.Spec.Template.Spec.Containers[0]
	cmd := rig.Command("worker", container.Args...)
	cmd.Env = []string{"SLUICE_REDIS=" + testredis.AnyURL(t)}
	worker := rig.Start(t, cmd)
	worker.Await("worker started")
	for _, p := range []probe{container.Ready, container.Live} {
		testredis.Eventually(t, patience, p.HTTPGet.Path+" is well", func() bool {
			resp, err := http.Get("http://127.0.0.1:" + status + p.HTTPGet.Path)
			return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK && p.HTTPGet.Path != ""
		})
	}
	if got := rig.Post(t.Context(), "http://127.0.0.1:"+gateway+"/proxy/openai/v1/x", []byte("{}"), "Authorization", "Bearer token"); got != http.StatusOK {
		t.Errorf("the gateway answered %d", got)
	}
	worker.Stop()
}
