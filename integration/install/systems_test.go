//go:build unix && slow

package install

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/rig"
)

// listed is a package as `go list` describes it.
type listed struct {
	ImportPath, Dir string
	GoFiles         []string
	ImportMap       map[string]string
	checked         map[string]*types.Package
}

// Import implements types.Importer.
func (p *listed) Import(path string) (*types.Package, error) {
	if vendored, ok := p.ImportMap[path]; ok {
		path = vendored
	}
	return p.checked[path], nil
}

// A real cross-compile would build the standard library again for each system, which takes minutes.
func TestCommandsTypeCheckOnOtherSystems(t *testing.T) {
	for system, arch := range map[string]string{"darwin": "arm64", "windows": "amd64"} {
		cmd := exec.Command("go", "list", "-deps", "-json=ImportPath,Dir,GoFiles,ImportMap", "./cmd/...")
		cmd.Dir, cmd.Env = root, append(os.Environ(), "GOOS="+system, "GOARCH="+arch, "CGO_ENABLED=0")
		out, err := cmd.Output()
		rig.Must(t, err)
		positions, checked := token.NewFileSet(), map[string]*types.Package{"unsafe": types.Unsafe}
		for list := json.NewDecoder(bytes.NewReader(out)); list.More(); {
			p := &listed{checked: checked}
			rig.Must(t, list.Decode(p))
			if checked[p.ImportPath] != nil {
				continue
			}
			files := make([]*ast.File, len(p.GoFiles))
			for i, name := range p.GoFiles {
				files[i], err = parser.ParseFile(positions, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
				rig.Must(t, err)
			}
			config := types.Config{Importer: p, Sizes: types.SizesFor("gc", arch), IgnoreFuncBodies: !strings.HasPrefix(p.ImportPath, rig.Module)}
			checked[p.ImportPath], err = config.Check(p.ImportPath, positions, files, nil)
			if err != nil {
				t.Fatalf("%s: %v", system, err)
			}
		}
		if checked[rig.Module+"/cmd/worker"] == nil {
			t.Errorf("%s: the worker was not checked", system)
		}
	}
}
