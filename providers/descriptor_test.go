package providers_test

import (
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/local"
)

// boastful claims all that local does, and implements only the required interface.
type boastful struct{ providers.Provider }

func (boastful) Describe() providers.Descriptor {
	descriptor, _ := local.Describe(local.Name)
	return descriptor
}

func TestVerifyCatchesUnimplementedClaims(t *testing.T) {
	err := providers.Verify(boastful{})
	for _, missing := range []string{"Executor", "FileSystem", "ProcessRunner", "ProcessInput", "Gateway"} {
		if err == nil || !strings.Contains(err.Error(), missing) {
			t.Errorf("%s is not reported: %v", missing, err)
		}
	}
}
