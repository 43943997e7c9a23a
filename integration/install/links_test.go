// Package install uses the project from outside, as a stranger does.
package install

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/rig"
)

const root = "../.."

func TestLibrariesLinkNothingOfTheCommands(t *testing.T) {
	for packages, unwanted := range map[string][]string{
		"./throttle/... ./backoff":     {"asynq", "cobra", "prometheus", "miniredis", "opentelemetry", "minio", "excelize", "jsonschema"},
		"./worker ./worker/workertest": {"cobra", "prometheus", "miniredis", "opentelemetry", "yaml", "minio", "excelize", "jsonschema"},
	} {
		for dependency := range strings.Lines(rig.Go(t, root, nil, append([]string{"list", "-deps"}, strings.Fields(packages)...)...)) {
			if slices.ContainsFunc(unwanted, func(name string) bool { return strings.Contains(dependency, name) }) {
				t.Errorf("%s link %s", packages, dependency)
			}
		}
	}
}
