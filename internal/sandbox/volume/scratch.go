package volume

import (
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const (
	scratchDir = "scratch"
	// loanFile is the name of a [loan] in its room.
	loanFile = "loan"
)

// scratch is the path of the volume's own folder, which the sandbox cannot see. Each piece of work has a room in it.
type scratch string

func scratchOf(dir string) scratch { return scratch(filepath.Join(dir, scratchDir)) }

// room is a folder in the scratch folder. It is locked while it is in use, so one that is not locked is left from a crash.
type room struct {
	*os.File
	folder folder
}

func (s scratch) newRoom() (room, error) {
	if err := os.Mkdir(string(s), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return room{}, err
	}
	const attempts = 8
	var err error
	for range attempts {
		name := rand.Text()
		if err := os.Mkdir(filepath.Join(string(s), name), 0o700); err != nil {
			return room{}, err
		}
		var made room
		if made, err = s.lockRoom(name); err == nil { // It fails if a sweep came before the lock.
			return made, nil
		}
	}
	return room{}, err
}

func (s scratch) lockRoom(name string) (room, error) {
	dir, err := os.Open(filepath.Join(string(s), name))
	if err != nil {
		return room{}, err
	}
	fd := int(dir.Fd())
	err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
	if err == nil {
		_, err = os.Lstat(dir.Name())
	}
	if err != nil {
		dir.Close()
		return room{}, err
	}
	return room{dir, folder{fd: fd, scratch: s}}, nil
}

// remove deletes the room, which holds no folders. What it fails to delete is left to a sweep.
func (r room) remove() {
	_ = os.RemoveAll(r.Name())
	r.Close()
}

// record keeps the note of a loan until forget is called. On a full disk it keeps none, since files must still be saved then.
func (s scratch) record(note loan) (forget func()) {
	held, err := s.newRoom()
	if err != nil {
		return func() {}
	}
	_ = os.WriteFile(filepath.Join(held.Name(), loanFile), jsonx.MustMarshal(note), 0o600)
	return held.remove
}

// sweep ends the loans of processes that have died, and deletes what they had staged.
func (s scratch) sweep(ctx context.Context, root folder) {
	entries, _ := os.ReadDir(string(s)) // Most volumes have no scratch folder.
	for _, entry := range entries {
		if ctx.Err() != nil {
			return
		}
		abandoned, err := s.lockRoom(entry.Name())
		if err != nil {
			continue
		}
		var note loan
		text, _ := os.ReadFile(filepath.Join(abandoned.Name(), loanFile))
		if jsonx.Unmarshal(text, &note) == nil && checkPath(string(note.Path)) == nil {
			_ = note.endAbandoned(root) // The entry may be gone.
		}
		abandoned.remove()
	}
}
