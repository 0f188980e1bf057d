package supervisor

import (
	"fmt"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestWarningsAreBounded(t *testing.T) {
	output, err := newSpool(t.TempDir(), func() bool { return false })
	testkit.Must(t, err)
	defer output.close()
	for i := range 3 * maxWarnings {
		output.warn(fmt.Appendf(nil, "%03d", i))
	}
	testkit.Equal(t, "bytes", output.size(), maxWarnings*(frameHeaderSize+3))
}
