// Package mesh tests whole meshes whose roles run in the test's own process.
// Only TestOnePass runs without the build tag integration.
package mesh

import (
	"encoding/json"
	"fmt"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// keyed returns the data of a create whose key is the test's name, with further members of its input.
func keyed(t *testing.T, members string) string {
	return fmt.Sprintf(`{"input":{"idempotencyKey":%q%s}}`, t.Name(), members)
}

// race makes n calls at once and returns their results.
func race[T any](n int, call func(i int) (T, error)) ([]T, []error) {
	results, errs := make([]T, n), make([]error, n)
	var racers sync.WaitGroup
	for i := range n {
		racers.Go(func() { results[i], errs[i] = call(i) })
	}
	racers.Wait()
	return results, errs
}

func decode[T any](t *testing.T, text []byte) (value T) {
	t.Helper()
	testkit.Must(t, json.Unmarshal(text, &value))
	return value
}

func prompt(text string) contract.TurnInput { return contract.TurnInput{Prompt: text} }

// saved requires that a result names a snapshot, and returns it without that random id.
func saved(t *testing.T, result contract.Result) contract.Result {
	t.Helper()
	if result.SnapshotID == "" {
		t.Errorf("the result has no snapshot: %+v", result)
	}
	result.SnapshotID = ""
	return result
}
