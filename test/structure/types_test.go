package structure

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// maxMethods is the size from which a type has more than one duty. Methods of embedded types are not counted.
const maxMethods = 30

func TestNoTypeHasTooManyMethods(t *testing.T) {
	methods := map[string]int{}
	for _, p := range packages(t) {
		files, err := filepath.Glob(filepath.Join(root, p.path, "*.go"))
		testkit.Must(t, err)
		for _, name := range files {
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
			testkit.Must(t, err)
			for _, declaration := range file.Decls {
				if function, ok := declaration.(*ast.FuncDecl); ok && function.Recv != nil {
					methods[p.path+"."+strings.TrimPrefix(types.ExprString(function.Recv.List[0].Type), "*")]++
				}
			}
		}
	}
	if len(methods) == 0 {
		t.Fatal("no method was found")
	}
	for name, count := range methods {
		if count > maxMethods {
			t.Errorf("%s has %d methods; split it into a type for each duty", name, count)
		}
	}
}
