package embedded

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	// headroomBytes is enough for a stream to take some hundreds of records.
	headroomBytes = 128 << 10
	// blocksDir is the folder of a stream that has its messages.
	blocksDir = "msgs"
)

// streamDirs returns the directory of each stream in a server's store.
func streamDirs(storeDir string) []string {
	names, _ := fs.Glob(os.DirFS(storeDir), server.JetStreamStoreDir+"/*/streams/*") // The pattern is valid.
	for i, name := range names {
		names[i] = filepath.Join(storeDir, name)
	}
	return names
}

// headroom gives each stream disk space of its own to append to. Space that was merely freed from the reserve would go to
// whichever process is filling the disk. It has the end of each stream, by directory, as it was when the space was set aside.
type headroom map[string]streamEnd

// streamEnd changes whenever a stream is appended to.
type streamEnd struct {
	// blocksChanged is when a block was last added or removed, in nanoseconds.
	blocksChanged int64
	block         string
	size          int64
}

// secure tops up the streams that have grown. It writes nothing for the others, so an idle mesh leaves its disk idle.
func (h headroom) secure(storeDir string) error {
	for _, stream := range streamDirs(storeDir) {
		if known, found := h[stream]; found && known == endAt(stream, known.block) {
			continue
		}
		end := endAt(stream, lastBlock(stream))
		// A stream may have no block yet, and the server may have removed one since.
		if err := allocatePastEnd(end.block, headroomBytes); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		h[stream] = end
	}
	return nil
}

func endAt(streamDir, block string) streamEnd {
	end := streamEnd{block: block}
	if info, err := os.Stat(filepath.Join(streamDir, blocksDir)); err == nil {
		end.blocksChanged = info.ModTime().UnixNano()
	}
	if info, err := os.Stat(block); err == nil {
		end.size = info.Size()
	}
	return end
}

// lastBlock returns the path of the file that a stream appends to, or "".
func lastBlock(streamDir string) (path string) {
	dir, highest := filepath.Join(streamDir, blocksDir), 0
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		name, isBlock := strings.CutSuffix(entry.Name(), ".blk")
		if index, _ := strconv.Atoi(name); isBlock && index > highest {
			path, highest = filepath.Join(dir, entry.Name()), index
		}
	}
	return path
}
