package archive

import (
	"archive/tar"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/atomicfile"
)

// Options say how to unpack.
type Options struct {
	// MaxBytes, if set, bounds the content. An archive can be far smaller than that, by its sparse files.
	MaxBytes int64
	// Owner, if set, is the uid and gid of everything that is created.
	Owner int
	// SkipSpecial leaves out devices and pipes, which are otherwise refused.
	SkipSpecial bool
	// Top gives the folder itself the mode and time of the entry ".", which is otherwise ignored.
	Top bool
	// Disk is how the error for a full disk names the folder's disk, as in "the sandbox's disk".
	Disk string
}

// Unpack adds an archive to a folder, replacing what has the same name, and returns once all of it is on the disk.
// If it fails, each file is either as it was or as the archive has it. No file gets a set-id bit.
func Unpack(r io.Reader, folder *os.Root, options Options) error {
	return UnpackEach(r, options, func(name string) (*os.Root, string) { return folder, name })
}

// UnpackEach is Unpack into several folders. place returns an entry's folder and its name in that.
func UnpackEach(r io.Reader, options Options, place func(name string) (*os.Root, string)) error {
	u := &unpacker{Options: options, waiting: map[location]bool{}, dirs: map[location]*directory{}}
	err := u.unpack(tar.NewReader(r), place)
	if err != nil {
		u.discardBatch()
		u.restoreDirs()
	}
	return err
}

// location is a name in one of the folders.
type location struct {
	folder *os.Root
	name   string
}

func (l location) parent() location { return location{l.folder, path.Dir(l.name)} }

// unpacker makes folders and symbolic links at once, since later entries may lie below them.
// Files and hard links wait in a batch, whose syncs the file system can then combine.
type unpacker struct {
	Options
	batch      []pending
	batchBytes int64
	// waiting has the locations of the batch.
	waiting map[location]bool
	// dirs has every folder that was changed.
	dirs map[location]*directory
}

func (u *unpacker) unpack(in *tar.Reader, place func(name string) (*os.Root, string)) error {
	var total int64
	for header, err := range Entries(in) {
		if err != nil {
			return err
		}
		const entryCost = 512
		total += entryCost + min(header.Size, math.MaxInt64/2)
		if u.MaxBytes > 0 && total > u.MaxBytes {
			return contract.Errorf(contract.TooLarge, "unpacked, the archive is larger than the limit of %d MiB", u.MaxBytes>>20)
		}
		var at location
		at.folder, at.name = place(header.Name)
		if at.name == "." && (!u.Top || header.Typeflag != tar.TypeDir) {
			continue
		}
		linkFolder := at.folder
		if header.Typeflag == tar.TypeLink {
			linkFolder, header.Linkname = place(header.Linkname)
		}
		if u.batchIsFull() || u.dependsOnBatch(at) || linkFolder != at.folder {
			if err := u.commitBatch(); err != nil {
				return err
			}
		}
		if linkFolder != at.folder {
			err = u.addCopy(at, header, linkFolder)
		} else {
			err = u.add(at, header, in)
		}
		if err != nil {
			return u.explain(at, err)
		}
	}
	if err := u.commitBatch(); err != nil {
		return err
	}
	return u.finishDirs()
}

// explain turns an error about an entry into a refusal. An error of the archive's source stays as it is.
func (u *unpacker) explain(at location, err error) error {
	switch {
	case !OfFileSystem(err):
		return Malformed(err)
	case atomicfile.IsDiskFull(err):
		return contract.DiskFull(cmp.Or(u.Disk, "the disk"))
	}
	return refuse(at.name, err)
}

func (u *unpacker) add(at location, header *tar.Header, content io.Reader) error {
	if IsSpecial(header) {
		if u.SkipSpecial {
			return nil
		}
		return RefuseSpecial(at.name)
	}
	if err := u.ensureDir(at.parent()); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return u.addDir(at, header)
	case tar.TypeSymlink:
		return u.addSymlink(at, header)
	case tar.TypeLink:
		u.enqueue(pending{location: at, linkTo: header.Linkname}, 0)
		return nil
	}
	attributes := atomicfile.Attributes{Mode: int(header.Mode & 0o777), ModTime: header.ModTime, Owner: u.Owner}
	draft, err := atomicfile.NewDraft(at.folder, at.name, content, attributes)
	if err != nil {
		return err
	}
	u.enqueue(pending{location: at, draft: draft}, header.Size)
	return nil
}

// addCopy makes a copy in place of a hard link to a file in another folder. Stored checkpoints can have such links.
func (u *unpacker) addCopy(at location, link *tar.Header, from *os.Root) error {
	original, err := from.Open(link.Linkname)
	if err != nil {
		return err
	}
	defer original.Close()
	return u.add(at, &tar.Header{Typeflag: tar.TypeReg, Mode: link.Mode, ModTime: link.ModTime}, original)
}

func (u *unpacker) addSymlink(at location, header *tar.Header) error {
	if err := u.removeEmptyDir(at); err != nil {
		return err
	}
	link := func(name string) error { return at.folder.Symlink(header.Linkname, name) }
	if err := atomicfile.Place(at.folder, at.name, link); err != nil {
		return err
	}
	if err := u.own(at); err != nil {
		return err
	}
	return setLinkTime(at, header.ModTime)
}

func setLinkTime(at location, modified time.Time) error {
	dir, err := atomicfile.OpenDir(at.folder, path.Dir(at.name))
	if err != nil {
		return err
	}
	defer dir.Close()
	stamp := unix.NsecToTimespec(modified.UnixNano())
	err = unix.UtimesNanoAt(int(dir.Fd()), path.Base(at.name), []unix.Timespec{stamp, stamp}, unix.AT_SYMLINK_NOFOLLOW)
	if err != nil {
		return &fs.PathError{Op: "utimes", Path: at.name, Err: err}
	}
	return nil
}

// removeEmptyDir makes way for a file or a link, which cannot be renamed over a folder. A folder with content is an error.
func (u *unpacker) removeEmptyDir(at location) error {
	existing, err := at.folder.Lstat(at.name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil || !existing.IsDir() {
		return err
	}
	if err := at.folder.Remove(at.name); err != nil {
		return err
	}
	delete(u.dirs, at)
	return nil
}

func (u *unpacker) own(at location) error {
	if u.Owner == 0 {
		return nil
	}
	return at.folder.Lchown(at.name, u.Owner, u.Owner)
}
