package embedded

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestHeadroomFollowsAStreamsEndAndLeavesAnIdleOneAlone(t *testing.T) {
	t.Parallel()
	storeDir, secured := t.TempDir(), headroom{}
	blocks := filepath.Join(storeDir, "jetstream", "account", "streams", "records", blocksDir)
	testkit.Must(t, os.MkdirAll(blocks, 0o700))
	testkit.Must(t, secured.secure(storeDir))

	write := func(block string, size int) {
		testkit.Must(t, os.WriteFile(filepath.Join(blocks, block), make([]byte, size), 0o600))
	}
	hasHeadroom := func(block string) bool {
		testkit.Must(t, secured.secure(storeDir))
		var stat syscall.Stat_t
		testkit.Must(t, syscall.Stat(filepath.Join(blocks, block), &stat))
		return stat.Blocks*512-stat.Size >= headroomBytes
	}
	addBlock := func(block string, at int64) {
		write(block, 100)
		testkit.Must(t, os.Chtimes(blocks, time.Time{}, time.Unix(at, 0))) // The clock may not have ticked since the last one.
	}

	addBlock("9.blk", 1)
	testkit.Equal(t, "the first block", hasHeadroom("9.blk"), true)
	write("9.blk", 2*headroomBytes)
	testkit.Equal(t, "a block that has grown", hasHeadroom("9.blk"), true)
	addBlock("10.blk", 2)
	testkit.Equal(t, "the next block", hasHeadroom("10.blk"), true)
	write("10.blk", 100) // This takes the headroom away, and shows whether the block is touched again.
	testkit.Equal(t, "a block that has not grown", hasHeadroom("10.blk"), false)
}
