package providers_test

import (
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

// overclaiming claims all that local does, and implements only the required interface.
type overclaiming struct{ providers.Provider }

func (overclaiming) Describe() providers.Descriptor {
	descriptor, _ := local.Describe(local.Name)
	return descriptor
}

func TestVerifyCatchesUnimplementedClaims(t *testing.T) {
	err := providers.Verify(overclaiming{})
	for _, missing := range []string{"Executor", "FileSystem", "ProcessRunner", "ProcessInput", "Gateway"} {
		if err == nil || !strings.Contains(err.Error(), missing) {
			t.Errorf("%s is not reported: %v", missing, err)
		}
	}
}
