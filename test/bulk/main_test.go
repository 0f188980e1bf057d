//go:build integration

// Package bulk tests whole meshes with large inputs, outputs and loads. These tests are apart
// from test/mesh so that they can run without the race detector, which makes them five times as slow.
package bulk

import (
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }
