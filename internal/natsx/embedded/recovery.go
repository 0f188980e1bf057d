package embedded

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
)

// ErrWrongKey means that a store is encrypted, and that none of its streams opened.
var ErrWrongKey = errors.New("no stream of the store opens with this key")

// removeIncompleteStreams deletes the streams whose creation a crash interrupted. They have no messages. The server
// would skip such a directory, and report it as a stream that it has lost.
func removeIncompleteStreams(storeDir string) error {
	for _, stream := range streamDirs(storeDir) {
		// The checksum is the last file that the server writes for a new stream.
		sum, err := os.Stat(filepath.Join(stream, server.JetStreamMetaFileSum))
		if (err == nil && sum.Size() > 0) || hasMessages(stream) {
			continue
		}
		if err := os.RemoveAll(stream); err != nil {
			return err
		}
	}
	return nil
}

// hasMessages reports whether a stream's directory holds any message. If that cannot be read, it reports true.
func hasMessages(streamDir string) bool {
	entries, err := os.ReadDir(filepath.Join(streamDir, blocksDir))
	if err != nil {
		return !errors.Is(err, os.ErrNotExist)
	}
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool {
		info, err := entry.Info()
		return strings.HasSuffix(entry.Name(), ".blk") && (err != nil || info.Size() > 0)
	})
}

// problems describes each stream of a single server that it has not recovered, or that has failed to write.
func (s *Server) problems() (descriptions []string) {
	for _, problem := range s.Healthz(&server.HealthzOptions{Details: true}).Errors {
		descriptions = append(descriptions, problem.Error)
	}
	return descriptions
}
