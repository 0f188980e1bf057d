package supervisor

import (
	"errors"
	"os"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestSpoolOnAFullDiskIsBoundedInTimeAndMemory(t *testing.T) {
	for name, exited := range map[string]bool{"running": false, "exited": true} {
		output, err := newSpool(t.TempDir(), func() bool { return false })
		testkit.Must(t, err)
		output.close()
		output.file, err = os.OpenFile("/dev/full", os.O_WRONLY, 0)
		testkit.Must(t, err)
		output.maxPause, output.nonblocking = 0, exited

		for range 2 * maxUnwrittenAtExit / maxFrameData {
			if err = output.write(frameStdout, make([]byte, maxFrameData)); err != nil {
				break
			}
		}
		output.close()
		limit := maxUnwritten
		if exited {
			limit = maxUnwrittenAtExit
		}
		if kept := len(output.unwritten); !errors.Is(err, errNoSpace) || kept < limit || kept > limit+2*maxFrameData {
			t.Errorf("%s: kept %d bytes, and then gave %v", name, kept, err)
		}
	}
}
