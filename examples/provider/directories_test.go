package main

import (
	"testing"

	"github.com/agentmesh/agentmesh/conformance"
	"github.com/agentmesh/agentmesh/providers"
)

func TestConformance(t *testing.T) {
	root := t.TempDir()
	conformance.Run(t, func() providers.Provider { return directories{root} }, conformance.Options{})
}
