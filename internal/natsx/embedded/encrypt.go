package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
)

// conversionDir holds the encrypted copy while it is made, and then the plain store until that is deleted.
const conversionDir = "encrypting"

// Encrypted reports whether a store has a stream that needs a key.
func Encrypted(storeDir string) bool {
	return slices.ContainsFunc(streamDirs(storeDir), func(stream string) bool {
		_, err := os.Stat(filepath.Join(stream, server.JetStreamMetaFileKey))
		return err == nil
	})
}

// Encrypt replaces a single server's plain store with an encrypted copy, and leaves any other store as
// it is. No server may be running on it. If it fails or is interrupted, nothing is lost, and it can be repeated.
// It is needed because the first release left its store plain.
//
// A server that is given a key would convert the files itself, but in place, so that a crash
// could ruin them. It would also bring back messages that it had removed only in memory.
func Encrypt(ctx context.Context, storeDir, key string) error {
	work := filepath.Join(storeDir, conversionDir)
	store, copied := filepath.Join(storeDir, server.JetStreamStoreDir), filepath.Join(work, server.JetStreamStoreDir)
	replaced := filepath.Join(work, "plain")

	if err := removeIncompleteStreams(storeDir); err != nil {
		return err
	}
	// The plain store is moved aside only once its copy is checked and synced.
	if _, err := os.Stat(replaced); errors.Is(err, fs.ErrNotExist) {
		if err := os.RemoveAll(work); err != nil {
			return err
		}
		if len(streamDirs(storeDir)) == 0 || Encrypted(storeDir) {
			return nil
		}
		zerolog.Ctx(ctx).Info().Str("dir", store).Msg("encrypting the store, which is done once")
		if err := copyEncrypted(ctx, storeDir, work, key); err != nil {
			err = fmt.Errorf("encrypt %s, which is unchanged and needs as much free space again: %w", store, err)
			return errors.Join(err, os.RemoveAll(work))
		}
		if err := os.Rename(store, replaced); err != nil {
			return err
		}
	}
	if err := os.Rename(copied, store); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := atomicfile.SyncPath(storeDir); err != nil {
		return err
	}
	return os.RemoveAll(work)
}

// copyEncrypted copies every stream, and checks the copy as a new server reads it from the disk.
func copyEncrypted(ctx context.Context, fromDir, toDir, key string) error {
	plain, err := openStore(ctx, fromDir, "")
	if err != nil {
		return err
	}
	defer plain.close()
	var streams []string
	for _, dir := range streamDirs(fromDir) {
		streams = append(streams, filepath.Base(dir))
	}

	ends := map[string]uint64{}
	err = withStore(ctx, toDir, key, func(copied *store) (err error) {
		for _, stream := range streams {
			if ends[stream], err = copyStream(ctx, plain, copied, stream); err != nil {
				return fmt.Errorf("copy stream %s: %w", stream, err)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	err = withStore(ctx, toDir, key, func(copied *store) error {
		for _, stream := range streams {
			if err := compareStream(ctx, plain, copied, stream, ends[stream]); err != nil {
				return fmt.Errorf("check stream %s: %w", stream, err)
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return filepath.WalkDir(toDir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return atomicfile.SyncPath(path)
	})
}
