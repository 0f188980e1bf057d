package volume

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
	"github.com/agentmesh/agentmesh/providers"
)

// Change is [providers.Volume.ChangeFiles]. It returns once the changes are on the disk.
// Whatever interrupts it, each file is either as it was or as it was to become. A folder that no change names keeps its time.
func (v Volume) Change(ctx context.Context, changes iter.Seq2[providers.FileChange, error]) error {
	root, err := v.open()
	if err != nil {
		return err
	}
	defer root.close()
	root.scratch.sweep(ctx, root)

	s := &stage{volume: v, at: cursor{root: root}, buffer: make([]byte, copyBuffer)}
	defer s.close()
	for change, err := range changes {
		if err != nil {
			return err
		}
		if err := s.add(ctx, change); err != nil {
			return err
		}
	}
	if err := s.seal(); err != nil {
		return v.explain(providers.WorkspaceFolder, err)
	}
	if v.Admit != nil {
		hold, err := v.Admit(ctx)
		if err != nil {
			return err
		}
		defer hold.Close()
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.apply()
}

const copyBuffer = 256 << 10

// stage holds changes that are ready to be applied. New files and links wait in a room, each under its change's index.
type stage struct {
	volume  Volume
	at      cursor
	changes []providers.FileChange
	// room is made when it is first needed, so that removals work on a full disk.
	room    *room
	buffer  []byte
	flusher flusher
	// newFolders and nameBytes are what applying the changes will add to the disk.
	newFolders, nameBytes uint64
}

// staged stands in for the content of a change whose file is in the room.
type staged struct{ io.Reader }

func (s *stage) add(ctx context.Context, change providers.FileChange) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := checkChange(change); err != nil {
		return err
	}
	source := &sourceReader{Reader: change.Content, interrupted: ctx.Err}
	var err error
	switch {
	case change.Remove:
	case change.Mode.IsDir():
		if _, err := s.at.enter(change.Path); err != nil {
			s.newFolders++
		}
	case change.LinkTo != "":
		err = s.prepareRoom(change.Path)
	case change.Mode.Type() == fs.ModeSymlink:
		err = s.addSymlink(change.File)
	case change.Content != nil:
		err = s.addFile(change.File, source)
	default:
		err = s.checkStays(change.Path)
	}
	if source.err != nil {
		return source.err
	}
	if err != nil {
		return s.volume.explain(change.Path, err)
	}
	if change.Content != nil {
		change.Content = staged{}
	}
	s.changes = append(s.changes, change)
	return nil
}

func checkChange(change providers.FileChange) error {
	if err := checkPath(change.Path); err != nil {
		return err
	}
	if parent, _ := split(change.Path); parent == "" && (change.Remove || !change.Mode.IsDir()) {
		return contract.Errorf(contract.InvalidArgument, "the %s must stay a folder", change.Path)
	}
	if kind := change.Mode.Type(); !change.Remove && kind != 0 && kind != fs.ModeDir && kind != fs.ModeSymlink {
		return contract.Errorf(contract.InvalidArgument, "%.256q is not a file, a folder or a link", change.Path)
	}
	if change.LinkTo != "" {
		return checkPath(change.LinkTo)
	}
	return nil
}

// checkStays makes sure that a file which is only to get another mode or time exists.
func (s *stage) checkStays(path string) error {
	parent, name, err := s.at.parentOf(path)
	if err != nil {
		return err
	}
	file, err := parent.describe(name)
	if err == nil && !file.Mode.IsRegular() {
		return errOtherType
	}
	return err
}

// prepareRoom gets ready for an entry that will move from the room to a path.
func (s *stage) prepareRoom(path string) error {
	const entryOverhead = 16
	_, name := split(path)
	s.nameBytes += uint64(len(name)) + entryOverhead
	if s.room != nil {
		return nil
	}
	made, err := s.at.root.scratch.newRoom()
	if err == nil {
		s.room = &made
	}
	return err
}

func (s *stage) nextName() string { return strconv.Itoa(len(s.changes)) }

func (s *stage) addSymlink(link providers.File) error {
	if err := s.prepareRoom(link.Path); err != nil {
		return err
	}
	name := s.nextName()
	if err := unix.Symlinkat(link.Target, s.room.folder.fd, name); err != nil {
		return err
	}
	if err := s.own(s.room.folder, name); err != nil {
		return err
	}
	return s.room.folder.setTime(name, link.ModTime)
}

func (s *stage) addFile(file providers.File, content io.Reader) error {
	if err := s.prepareRoom(file.Path); err != nil {
		return err
	}
	name := s.nextName()
	fd, err := openAt(s.room.folder.fd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	draft := os.NewFile(uintptr(fd), name)
	defer draft.Close()
	// Asking for one byte more lets the source reach its end, where it may report that it was damaged.
	size, err := atomicfile.CopySparse(draft, io.LimitReader(content, file.Size+1), s.buffer)
	if err != nil {
		return err
	}
	if size != file.Size {
		return fmt.Errorf("the content of %.256q does not have the %d bytes that were announced", file.Path, file.Size)
	}
	if owner := s.volume.Owner; owner != 0 {
		if err := unix.Fchown(fd, owner, owner); err != nil {
			return err
		}
	}
	if err := unix.Fchmod(fd, chmodBits(file.Mode)); err != nil {
		return err
	}
	if err := s.room.folder.setTime(name, file.ModTime); err != nil {
		return err
	}
	return s.flusher.add(fd)
}

func (s *stage) own(dir folder, name string) error {
	if s.volume.Owner == 0 {
		return nil
	}
	return unix.Fchownat(dir.fd, name, s.volume.Owner, s.volume.Owner, unix.AT_SYMLINK_NOFOLLOW)
}

// seal puts what is staged on the disk, and makes sure that the folders have room to take it.
func (s *stage) seal() error {
	s.at.close()
	if err := s.flusher.finish(s.at.root.fd); err != nil {
		return err
	}
	var disk unix.Statfs_t
	if err := unix.Fstatfs(s.at.root.fd, &disk); err != nil {
		return err
	}
	const folderBlock = 4096
	needed := s.newFolders*folderBlock + 2*s.nameBytes // The blocks of a folder may be only half full.
	if (disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < needed) || (disk.Files > 0 && disk.Ffree < s.newFolders) {
		return unix.ENOSPC
	}
	return nil
}

func (s *stage) close() {
	s.at.close()
	if s.room != nil {
		s.room.remove()
	}
}

// sourceReader keeps the error of a change's content, so that it is not taken for one of the sandbox's disk.
type sourceReader struct {
	io.Reader
	interrupted func() error
	err         error
}

func (r *sourceReader) Read(into []byte) (int, error) {
	if r.err = r.interrupted(); r.err != nil {
		return 0, r.err
	}
	n, err := r.Reader.Read(into)
	if err != io.EOF { // Only the bare value marks a proper end.
		r.err = err
	}
	return n, err
}

// maxSingleSyncs is how many entries are synced one by one. For more it is quicker to sync the file system,
// although that also waits for what other sandboxes have written.
const maxSingleSyncs = 16

// flusher puts entries on the disk. They are there once finish has returned.
type flusher struct{ count int }

func (f *flusher) syncsAll() bool { return canSyncAll && f.count > maxSingleSyncs }

func (f *flusher) add(fd int) error {
	if f.count++; f.syncsAll() {
		return nil
	}
	return unix.Fsync(fd)
}

// finish takes any open entry of the file system.
func (f *flusher) finish(fd int) error {
	defer func() { f.count = 0 }()
	if !f.syncsAll() {
		return nil
	}
	return syncAll(fd)
}
