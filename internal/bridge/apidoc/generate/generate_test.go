package generate_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/agentmesh/agentmesh/internal/bridge/apidoc/generate"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const root = "../../../.."

var update = flag.Bool("update", false, "rewrite the generated files")

// checkCurrent compares a file, whose path is relative to the repository, with what it is to hold. With -update it writes that first.
func checkCurrent(t *testing.T, path string, want []byte) {
	t.Helper()
	if *update {
		testkit.Must(t, os.WriteFile(filepath.Join(root, path), want, 0o644))
	}
	if got, err := os.ReadFile(filepath.Join(root, path)); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%s is out of date; run go test ./internal/bridge/apidoc/generate -update", path)
	}
}

func TestThePythonClientIsCurrent(t *testing.T) {
	const dir = "sdk/python/src/agentmesh/"
	api, err := generate.Load(root)
	testkit.Must(t, err)
	checkCurrent(t, dir+"types.py", api.PythonTypes())
	checkCurrent(t, dir+"_table.py", generate.PythonTable())
	checkCurrent(t, dir+"_async/operations.py", api.PythonOperations())

	modulesIn := func(folder string) []string {
		names, err := fs.Glob(os.DirFS(filepath.Join(root, dir, folder)), "*.py")
		testkit.Must(t, err)
		return names
	}
	for _, name := range modulesIn("_async") {
		if name == "runtime.py" { // It holds what really differs between the two.
			continue
		}
		module, err := os.ReadFile(filepath.Join(root, dir, "_async", name))
		testkit.Must(t, err)
		checkCurrent(t, dir+"_sync/"+name, generate.PythonSync(module))
	}
	testkit.Equal(t, "the modules of _sync", modulesIn("_sync"), modulesIn("_async"))
}

func TestGeneratedFilesAreCurrentAndValid(t *testing.T) {
	api, err := generate.Load(root)
	testkit.Must(t, err)
	checkCurrent(t, "internal/bridge/apidoc/openapi.json", api.OpenAPI())
	checkCurrent(t, "internal/bridge/apidoc/asyncapi.json", api.AsyncAPI())
	checkCurrent(t, "sdk/typescript/src/contract.ts", api.TypeScript())

	document, err := openapi3.NewLoader().LoadFromData(api.OpenAPI())
	testkit.Must(t, err)
	testkit.Must(t, document.Validate(t.Context()))

	async, err := jsonx.Parse(api.AsyncAPI())
	testkit.Must(t, err)
	references := regexp.MustCompile(`"\$ref": "#/([^"]+)"`).FindAllSubmatch(api.AsyncAPI(), -1)
	testkit.Equal(t, "there are references", len(references) > 100, true)
	for _, reference := range references {
		target := async
		for name := range strings.SplitSeq(string(reference[1]), "/") {
			target = target.Get(name)
		}
		testkit.Equal(t, string(reference[0])+" leads somewhere", target.Present(), true)
	}
}

func TestALogMayHaveUnknownTypesButNoMalformedEvents(t *testing.T) {
	api, err := generate.Load(root)
	testkit.Must(t, err)
	document, err := openapi3.NewLoader().LoadFromData(api.OpenAPI())
	testkit.Must(t, err)
	item := document.Components.Schemas["EventPage"].Value.Properties["events"].Value.Items.Value
	for event, valid := range map[string]bool{
		`{"id":"t:1","type":"port.opened","data":{"port":80,"later":true}}`:             true,
		`{"id":"t:1","type":"port.closed","data":{"port":"80"}}`:                        true,
		`{"id":"t:1","type":"message.part.updated","data":{"part":{"type":"subtask"}}}`: true,
		`{"id":"t:1","type":"port.opened","data":{"port":"80"}}`:                        false,
		`{"id":"t:1","type":"message.part.updated","data":{"part":{"type":"tool"}}}`:    false,
	} {
		var value any
		testkit.Must(t, json.Unmarshal([]byte(event), &value))
		testkit.Equal(t, event+" is valid", item.VisitJSON(value) == nil, valid)
	}
}
