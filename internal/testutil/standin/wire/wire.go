// Package wire checks the adapters' requests against the vendors' own API descriptions.
// It is stricter than they are: a member or parameter that they do not name is an error.
// The descriptions are not in the repository, and without them nothing is checked.
package wire

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"github.com/bufbuild/protocompile"
	"github.com/getkin/kin-openapi/openapi2"
	"github.com/getkin/kin-openapi/openapi2conv"
	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// dir has the descriptions. CONTRIBUTING.md says where they come from.
func dir() string {
	_, file, _, _ := runtime.Caller(0)
	return cmp.Or(os.Getenv("AGENTMESH_TEST_WIRE"), filepath.Join(file, "../../../../../../shared/spec/wire"))
}

// Available reports whether the descriptions are there.
var Available = sync.OnceValue(func() bool {
	_, err := os.Stat(dir())
	return err == nil || os.Getenv("AGENTMESH_TEST_WIRE") != "" // A directory that was named must be read.
})

// API is an OpenAPI description, which is read when it is first used.
type API func() (*openapi3.T, error)

// The APIs that the adapters call.
var (
	E2B            = load("e2b/openapi.yml")
	Envd           = load("e2b/envd.yaml")
	Daytona        = load("daytona/api.json")
	DaytonaToolbox = load("daytona/toolbox.json")
)

func load(name string) API {
	return sync.OnceValues(func() (*openapi3.T, error) {
		text, err := os.ReadFile(filepath.Join(dir(), name))
		if err != nil {
			return nil, err
		}
		var api *openapi3.T
		if older := new(openapi2.T); json.Unmarshal(text, older) == nil && older.Swagger != "" {
			api, err = openapi2conv.ToV3(older)
		} else {
			api, err = openapi3.NewLoader().LoadFromData(text)
		}
		if err != nil {
			return nil, err
		}
		for _, schema := range api.Components.Schemas {
			if extra := &schema.Value.AdditionalProperties; len(schema.Value.Properties) > 0 && extra.Has == nil && extra.Schema == nil {
				extra.Has = new(false)
			}
		}
		return api, nil
	})
}

// Check holds a request to the operation at a path of the description. Its
// path values must have the description's names. Its body can be read again.
func (a API) Check(r *http.Request, path string) error {
	if !Available() {
		return nil
	}
	api, err := a()
	if err != nil {
		return err
	}
	item := api.Paths.Value(path)
	if item == nil || item.GetOperation(r.Method) == nil {
		return fmt.Errorf("there is no operation %s %s", r.Method, path)
	}
	operation := item.GetOperation(r.Method)
	parameters, values := slices.Concat(item.Parameters, operation.Parameters), map[string]string{}
	for name := range r.URL.Query() {
		if parameters.GetByInAndName("query", name) == nil {
			return fmt.Errorf("there is no query parameter %q", name)
		}
	}
	for _, parameter := range parameters {
		values[parameter.Value.Name] = r.PathValue(parameter.Value.Name)
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil //nolint:nilerr // The sender went away, which is no fault of its request.
	}
	checked := r.Clone(context.Background())
	r.Body, checked.Body = io.NopCloser(bytes.NewReader(body)), io.NopCloser(bytes.NewReader(body))
	return openapi3filter.ValidateRequest(checked.Context(), &openapi3filter.RequestValidationInput{
		Request: checked, PathParams: values,
		Route:   &routers.Route{Spec: api, Path: path, PathItem: item, Method: r.Method, Operation: operation},
		Options: &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, SkipSettingDefaults: true},
	})
}

var envdProcess = sync.OnceValues(func() (protoreflect.FileDescriptor, error) {
	compiler := protocompile.Compiler{Resolver: &protocompile.SourceResolver{ImportPaths: []string{dir()}}}
	compiled, err := compiler.Compile(context.Background(), "e2b/process.proto")
	if err != nil {
		return nil, err
	}
	return compiled[0], nil
})

// CheckEnvdMessage holds JSON to a message of E2B's process.proto.
func CheckEnvdMessage(name protoreflect.Name, message []byte) error {
	if !Available() {
		return nil
	}
	file, err := envdProcess()
	if err != nil {
		return err
	}
	return protojson.Unmarshal(message, dynamicpb.NewMessage(file.Messages().ByName(name)))
}
