// Package structure holds the shape of the source tree: the direction of imports, and the size of types.
package structure

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

const (
	root   = "../.."
	module = "github.com/agentmesh/agentmesh/"
)

// layers lists the folders from the bottom up. A package belongs to the longest folder here that contains it.
// It may import the packages of its own folder, and those of lower layers. Folders of one layer do not know each other.
var layers = [][]string{
	{"internal/util", "internal/app/telemetry"},
	{"contract"},
	{"events", "providers"},
	{"internal/natsx", "internal/gateway", "providers/local/claims"},
	{"kv", "streaming", "client"},
	{"internal/model", "internal/snapshot"},
	{"internal/store", "internal/natsx/workercall", "internal/agents", "internal/sandbox", "internal/service"},
	{"internal/webhook", "internal/preview"},
	{"internal/coordinator", "internal/worker", "internal/bridge", "internal/app/program", "providers/internal"},
	{"providers/shellvolume"},
	{"providers/internal/spool"},
	{"providers/local", "providers/e2b", "providers/daytona", "providers/tangle", "providers/clibridge", "providers/computesdk"},
	{"adapter", "conformance", "internal/app/builtin"},
	{"internal/app"},
	{"cmd", "examples"},
	{"internal/testutil"},
	{"test"},
}

// neverReaches lists what a folder's packages must not depend on, even through other packages.
var neverReaches = map[string][]string{
	// Each role's program holds only its own role.
	"cmd/coordinator":    {"internal/worker", "internal/bridge", "internal/sandbox"},
	"cmd/bridge":         {"internal/worker", "internal/coordinator", "internal/sandbox/supervisor"},
	"cmd/adapter-worker": {"internal/coordinator", "internal/bridge"},
	"adapter":            {"internal/coordinator", "internal/bridge", "internal/sandbox/supervisor"},
	// No program holds test support.
	"cmd": {"internal/testutil", "test"},
	// A provider knows nothing of NATS or of the mesh's records.
	"providers": {"internal/natsx", "internal/store", "kv", "streaming"},
}

type goPackage struct {
	path          string
	imports, deps []string
}

// packages returns the module's packages, with their imports outside tests. Paths within the module are relative to it.
func packages(t *testing.T) (all []goPackage) {
	list := exec.Command("go", "list", "-f", `{{.ImportPath}};{{join .Imports " "}};{{join .Deps " "}}`, "./...")
	list.Dir, list.Stderr = root, os.Stderr
	output, err := list.Output()
	testkit.Must(t, err)
	for line := range strings.Lines(strings.ReplaceAll(string(output), module, "./")) {
		fields := strings.Split(line, ";")
		if !strings.Contains(fields[0], "node_modules") {
			all = append(all, goPackage{path: fields[0], imports: strings.Fields(fields[1]), deps: strings.Fields(fields[2])})
		}
	}
	return all
}

func within(path, folder string) bool { return strings.HasPrefix(path+"/", "./"+folder+"/") }

// placeOf returns the folder and the layer of a package. The folder is empty for one that is in no layer.
func placeOf(path string) (folder string, layer int) {
	for i, folders := range layers {
		for _, candidate := range folders {
			if within(path, candidate) && len(candidate) > len(folder) {
				folder, layer = candidate, i
			}
		}
	}
	return folder, layer
}

func TestImports(t *testing.T) {
	all := packages(t)
	t.Run("point down the layers", func(t *testing.T) {
		for _, p := range all {
			folder, layer := placeOf(p.path)
			if folder == "" {
				t.Errorf("%s is in no layer; add its folder to this test", p.path)
			}
			for _, imported := range p.imports {
				if other, otherLayer := placeOf(imported); other != "" && other != folder && otherLayer >= layer {
					t.Errorf("%s imports %s, which is not in a lower layer", p.path, imported)
				}
			}
		}
	})
	t.Run("keep roles and test support out of the programs", func(t *testing.T) {
		for folder, forbidden := range neverReaches {
			var deps []string
			for _, p := range all {
				if within(p.path, folder) {
					deps = append(deps, p.deps...)
				}
			}
			if len(deps) == 0 {
				t.Errorf("there is no package in %s", folder)
			}
			for _, target := range forbidden {
				if i := slices.IndexFunc(deps, func(dep string) bool { return within(dep, target) }); i >= 0 {
					t.Errorf("%s depends on %s", folder, deps[i])
				}
			}
		}
	})
	t.Run("keep I/O out of the model", func(t *testing.T) {
		i := slices.IndexFunc(all, func(p goPackage) bool { return p.path == "./internal/model" })
		for _, imported := range all[i].imports {
			if slices.Contains([]string{"context", "io", "net", "os"}, imported) || strings.Contains(imported, "nats") {
				t.Errorf("the model imports %s", imported)
			}
		}
	})
}
