package volume

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// A worker that is not root uses an entry of mode 000 as its owner would: it adds the permissions that it lacks, and takes
// them back. Such a loan lasts for one system call. A note in the scratch folder lets another process end it after a crash.

const (
	// readBits let the owner list and search a folder, and allBits also change it.
	readBits = 0o500
	allBits  = 0o700
	// modeBits are those that chmod(2) sets.
	modeBits = 0o7777
)

// insist calls op, and calls it again with the owner's bits added to the folder's mode if it was denied.
func (f folder) insist(bits uint32, op func() error) error {
	if err := op(); !errors.Is(err, unix.EACCES) {
		return err
	}
	return f.withAccess(bits, "", op)
}

// insistOn is insist for an op that reads an entry of the folder.
func (f folder) insistOn(name string, op func() error) error {
	if err := op(); !errors.Is(err, unix.EACCES) {
		return err
	}
	return f.withAccess(readBits, name, op)
}

// withAccess calls op while the folder's mode has the bits and, unless name is "", that entry can be read.
func (f folder) withAccess(bits uint32, name string, op func() error) error {
	loans.mu.Lock()
	defer loans.mu.Unlock()
	return loans.lend(f.scratch, f.path, openEntry(f.fd), bits, func() error {
		if name == "" {
			return op()
		}
		entry, err := pin(f.fd, name)
		if err != nil {
			return err
		}
		defer entry.close()
		return loans.lend(f.scratch, f.pathOf(name), entry, readBits, op)
	})
}

// inode is an entry whose mode can be changed without following a link.
type inode interface {
	stat() (unix.Stat_t, error)
	chmod(mode uint32) error
}

// openEntry is the descriptor of an open file or folder.
type openEntry int

func (e openEntry) stat() (stat unix.Stat_t, _ error) {
	err := unix.Fstat(int(e), &stat)
	return stat, err
}

func (e openEntry) chmod(mode uint32) error { return unix.Fchmod(int(e), mode) }

// loans is one for the process, since the volumes of one sandbox have nothing else in common.
var loans = lender{changeTimes: map[version]unix.Timespec{}}

// maxConcealed bounds the entries whose change times are remembered. To forget one costs its file one more reading.
const maxConcealed = 100_000

type lender struct {
	// mu is held during a loan, and for reading during every look at a status, so that no scan records a mode on loan.
	mu sync.RWMutex
	// changeTimes maps what a loan has made of an entry to the change time that it had before.
	// Otherwise each reading of a file would make the next scan see a change.
	changeTimes map[version]unix.Timespec
}

// version tells one state of an entry from any other.
type version struct {
	inode             uint64
	size              int64
	modified, changed unix.Timespec
}

func versionOf(stat *unix.Stat_t) version { return version{stat.Ino, stat.Size, stat.Mtim, stat.Ctim} }

// conceal gives a status the change time that it would have without loans. The caller holds mu.
func (l *lender) conceal(stat *unix.Stat_t) {
	if earlier, ok := l.changeTimes[versionOf(stat)]; ok {
		stat.Ctim = earlier
	}
}

// lend calls op while an entry's mode has the bits. The caller holds mu.
func (l *lender) lend(notes scratch, path string, entry inode, bits uint32, op func() error) error {
	before, err := entry.stat()
	if err != nil {
		return err
	}
	switch before.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
	case unix.S_IFREG:
		bits &= unix.S_IRUSR
	default:
		return errOtherType
	}
	mode := modeOf(&before)
	if mode&bits == bits {
		return op()
	}
	note := loan{Path: []byte(path), Inode: before.Ino, Mode: mode, Lent: mode | bits}
	defer notes.record(note)()
	if err := entry.chmod(note.Lent); err != nil {
		return err
	}
	err = op()
	if note.end(entry) == nil {
		l.remember(before, entry)
	}
	return err
}

func (l *lender) remember(before unix.Stat_t, entry inode) {
	after, err := entry.stat()
	if err != nil || after.Mode != before.Mode || after.Size != before.Size || after.Mtim != before.Mtim {
		return
	}
	if len(l.changeTimes) >= maxConcealed {
		clear(l.changeTimes)
	}
	replaced := versionOf(&before)
	l.conceal(&before)
	delete(l.changeTimes, replaced)
	l.changeTimes[versionOf(&after)] = before.Ctim
}

func modeOf(stat *unix.Stat_t) uint32 {
	return uint32(stat.Mode) & modeBits //nolint:unconvert // The type differs between systems.
}

// loan is the note of a mode that has been changed.
type loan struct {
	// Path is bytes because it need not be UTF-8.
	Path  []byte `json:"path"`
	Inode uint64 `json:"inode"`
	// Mode is the entry's own mode, and Lent the one that it has during the loan.
	Mode uint32 `json:"mode"`
	Lent uint32 `json:"lent"`
}

// end gives the entry its own mode, unless the sandbox has replaced it or changed its mode meanwhile.
func (l loan) end(entry inode) error {
	now, err := entry.stat()
	if err != nil || now.Ino != l.Inode || modeOf(&now) != l.Lent {
		return err
	}
	return entry.chmod(l.Mode)
}

// endAbandoned ends a loan whose process has died.
func (l loan) endAbandoned(root folder) error {
	at := cursor{root: root}
	defer at.close()
	parent, name, err := at.parentOf(string(l.Path))
	if err != nil {
		return err
	}
	fd, err := parent.open(name, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return l.end(openEntry(fd))
}
