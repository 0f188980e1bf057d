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

// headroomBytes is enough for a stream to take some hundreds of records.
const headroomBytes = 128 << 10

// streamDirs returns the directory of each stream in a server's store.
func streamDirs(storeDir string) []string {
	names, _ := fs.Glob(os.DirFS(storeDir), server.JetStreamStoreDir+"/*/streams/*") // The pattern is valid.
	for i, name := range names {
		names[i] = filepath.Join(storeDir, name)
	}
	return names
}

// secureHeadroom gives each stream disk space of its own to append to. Space that was
// merely freed from the reserve would go to whichever process is filling the disk.
func secureHeadroom(storeDir string) error {
	for _, stream := range streamDirs(storeDir) {
		block := lastBlock(stream)
		if block == "" {
			continue
		}
		// The server may have removed the block since.
		if err := allocatePastEnd(block, headroomBytes); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// lastBlock returns the path of the file that a stream appends to, or "".
func lastBlock(streamDir string) (path string) {
	dir, highest := filepath.Join(streamDir, "msgs"), 0
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		name, isBlock := strings.CutSuffix(entry.Name(), ".blk")
		if index, _ := strconv.Atoi(name); isBlock && index > highest {
			path, highest = filepath.Join(dir, entry.Name()), index
		}
	}
	return path
}
