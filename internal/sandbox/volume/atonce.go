package volume

import (
	"bytes"
	"context"
	"errors"
	"hash/maphash"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	// freeAttempts is how often a copy is tried before the sandbox is paused, and maxAttempts how often in all.
	freeAttempts, maxAttempts = 2, 12
	// pauseLimit bounds one pause, also if this process freezes.
	pauseLimit = 30 * time.Second
	// maxCopyInMemory bounds the bytes of a copy that are not on the disk. A small database is so saved from a full disk too.
	maxCopyInMemory = 8 << 20
)

// errChanged says that files changed while they were copied.
var errChanged = errors.New("the files have changed")

// ReadAtOnce is [providers.Volume.ReadFiles] with atOnce. Where nothing can write, Read does the same for less.
//
// It copies the files, and reads them again. If both readings agree, the files were so at the moment between the two.
// Their times alone would not prove that: they are coarse, and a write through a mapping leaves them as they are.
func (v Volume) ReadAtOnce(ctx context.Context, paths []string, each func(providers.File, io.Reader) error) error {
	backoff := wait.Backoff{Min: time.Millisecond, Max: 200 * time.Millisecond}
	for attempt := 1; attempt <= maxAttempts; attempt++ {
		copies := &copySet{volume: v, seed: maphash.MakeSeed()}
		err := copies.take(ctx, paths, attempt > freeAttempts)
		if !errors.Is(err, errChanged) {
			defer copies.discard()
			if err != nil {
				return err
			}
			return copies.deliver(each)
		}
		copies.discard()
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
	return contract.Errorf(contract.Unavailable, "%.256q kept changing while it was copied; try again", paths[0]).WithRetry()
}

// copySet is one attempt to copy files at one moment.
type copySet struct {
	volume   Volume
	seed     maphash.Seed
	copies   []fileCopy
	inMemory int64
	// room is made for the first file that does not fit in memory.
	room *room
}

type fileCopy struct {
	file    providers.File
	sum     uint64
	content io.Reader
}

func (s *copySet) take(ctx context.Context, paths []string, pause bool) error {
	if pause && s.volume.Pause != nil {
		// The second reading decides whether the copy is good, so one is tried even if the pause fails or lapses.
		if hold, err := s.volume.Pause(ctx, pauseLimit); err == nil {
			defer hold.Close()
		}
	}
	if err := s.volume.Read(ctx, paths, s.add); err != nil {
		return err
	}
	unchecked := s.copies
	err := s.volume.Read(ctx, paths, func(file providers.File, content io.Reader) error {
		if len(unchecked) == 0 || file != unchecked[0].file {
			return errChanged
		}
		var sum maphash.Hash
		sum.SetSeed(s.seed)
		if _, err := io.Copy(&sum, content); err != nil {
			return err
		}
		if sum.Sum64() != unchecked[0].sum {
			return errChanged
		}
		unchecked = unchecked[1:]
		return nil
	})
	if err == nil && len(unchecked) > 0 {
		return errChanged
	}
	return err
}

func (s *copySet) add(file providers.File, content io.Reader) error {
	var sum maphash.Hash
	sum.SetSeed(s.seed)
	kept, err := s.keep(file.Size, io.TeeReader(content, &sum))
	if err != nil {
		return s.volume.explain(file.Path, err)
	}
	s.copies = append(s.copies, fileCopy{file, sum.Sum64(), kept})
	return nil
}

func (s *copySet) keep(size int64, content io.Reader) (io.Reader, error) {
	if s.inMemory+size <= maxCopyInMemory {
		s.inMemory += size
		kept := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
		_, err := kept.ReadFrom(content)
		return kept, err
	}
	if s.room == nil {
		made, err := scratchOf(s.volume.Dir).newRoom()
		if err != nil {
			return nil, err
		}
		s.room = &made
	}
	kept, err := os.Create(filepath.Join(s.room.Name(), strconv.Itoa(len(s.copies))))
	if err != nil {
		return nil, err
	}
	if _, err := atomicfile.CopySparse(kept, content, nil); err != nil {
		kept.Close()
		return nil, err
	}
	return kept, nil
}

func (s *copySet) deliver(each func(providers.File, io.Reader) error) error {
	for _, kept := range s.copies {
		if err := each(kept.file, kept.content); err != nil {
			return err
		}
	}
	return nil
}

func (s *copySet) discard() {
	for _, kept := range s.copies {
		if file, ok := kept.content.(*os.File); ok {
			file.Close()
		}
	}
	if s.room != nil {
		s.room.remove()
	}
}
