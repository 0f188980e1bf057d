package snapshot

import (
	"context"
	"encoding/binary"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	// MaxEntries is how many files, folders and links a snapshot can have.
	MaxEntries = 1_000_000
	// An entry counts once more for each bytesPerEntry of its path and its target.
	bytesPerEntry = 256
	// MaxBytes bounds the sizes of a snapshot's files. Holes count, because they too take time to read and to send.
	MaxBytes = 1 << 40

	// fineTick outlasts a tick of the clock by which a kernel stamps files, which is at most 10 ms.
	// coarseTick does the same for a file system that keeps whole seconds.
	fineTick, coarseTick = 12 * time.Millisecond, time.Second + fineTick

	keptModeBits = fs.ModeDir | fs.ModeSymlink | fs.ModePerm | fs.ModeSticky
)

// scan is what a sandbox has, without the contents.
type scan struct {
	// entries are sorted, and each lies in a folder that is among them.
	entries []entry
	// settled is when the sandbox's clock has surely moved on from every time in the scan. A file that is read after that, and
	// has the stamp that the scan saw, cannot be written again without getting another. Only this process's clock is needed.
	settled time.Time
}

const remedy = "delete some, or move them to /tmp"

var errTooManyBytes = contract.Errorf(contract.TooLarge,
	"the files in the workspace and the home, with their holes, exceed 1 TiB; %s", remedy)

// scanFiles lists a sandbox's files, less some paths and all that is below them.
func scanFiles(ctx context.Context, files Files, exclude []string, seat *seat) (scan, error) {
	var entries []entry
	var linked []key
	var total tally
	tick, stamps := coarseTick, newStamper(files)
	for file, err := range files.Volume.ScanFiles(ctx, files.Instance) {
		if err != nil {
			return scan{}, err
		}
		if !isValidPath(file.Path) || file.Size < 0 {
			return scan{}, contract.Errorf(contract.ProviderFailed, "the sandbox listed a file that cannot be in its workspace or its home")
		}
		if !isKeptType(file.Mode) || isExcluded(file.Path, exclude) {
			continue
		}
		if err := total.add(file); err != nil {
			return scan{}, err
		}
		if err := seat.needEntries(ctx, total.entries); err != nil {
			return scan{}, err
		}
		if file.ChangeTime.Nanosecond() != 0 || file.ChangeTime.IsZero() {
			tick = fineTick
		}
		if len(entries) == cap(entries) {
			entries = slices.Grow(entries, max(len(entries), 16)) // By itself, append would copy a long list many more times.
		}
		entries = append(entries, stamps.entry(file))
		if file.Mode.IsRegular() && file.Links > 1 && file.Inode != 0 {
			linked = append(linked, entries[len(entries)-1].key)
		}
	}
	settled := time.Now().Add(tick)
	entries = tidy(entries)
	joinLinks(entries, linked)
	return scan{entries: entries, settled: settled}, nil
}

// tally counts a scan against the limits.
type tally struct {
	entries int
	bytes   int64
}

func (t *tally) add(file providers.File) error {
	t.entries += 1 + (len(file.Path)+len(file.Target))/bytesPerEntry
	if t.entries > MaxEntries {
		return contract.Errorf(contract.TooLarge, "the workspace and the home have more than %d files and folders; %s", MaxEntries, remedy)
	}
	if file.Size > MaxBytes-t.bytes {
		return errTooManyBytes
	}
	t.bytes += file.Size
	return nil
}

func isKeptType(mode fs.FileMode) bool {
	return mode.IsRegular() || mode.Type() == fs.ModeDir || mode.Type() == fs.ModeSymlink
}

// isValidPath guards against a sandbox that lies, since its paths are later sent to other sandboxes.
func isValidPath(path string) bool {
	top, rest, isBelow := strings.Cut(path, "/")
	if top != providers.WorkspaceFolder && top != providers.HomeFolder {
		return false
	}
	if !isBelow {
		return true
	}
	for name := range strings.SplitSeq(rest, "/") {
		if name == "" || name == "." || name == ".." {
			return false
		}
	}
	return strings.IndexByte(rest, 0) < 0
}

func isExcluded(path string, exclude []string) bool {
	return slices.ContainsFunc(exclude, func(excluded string) bool {
		rest, found := strings.CutPrefix(path, excluded)
		return found && (rest == "" || rest[0] == '/')
	})
}

// stamper makes the entries of one sandbox, whose stamps match those of no other.
type stamper uint64

func newStamper(files Files) stamper { return stamper(xxhash.Sum64String(files.Instance.SandboxID)) }

func (s stamper) entry(file providers.File) entry {
	e := entry{
		key: keyOf(file.Path), mode: file.Mode & keptModeBits, seconds: file.ModTime.Unix(), nanos: uint32(file.ModTime.Nanosecond()),
	}
	if !e.isFile() {
		e.link = file.Target
		return e
	}
	var fields [5 * 8]byte
	for i, field := range [...]uint64{
		uint64(s), file.Inode, uint64(file.Size), uint64(file.ModTime.UnixNano()), uint64(file.ChangeTime.UnixNano()),
	} {
		binary.LittleEndian.PutUint64(fields[8*i:], field)
	}
	e.size, e.stamp = file.Size, max(xxhash.Sum64(fields[:]), 1)
	return e
}

// tidy sorts entries. It drops those that a scan of changing files can yield in excess: a path that came twice, and an entry
// whose folder has gone or is no longer a folder.
func tidy(entries []entry) []entry {
	slices.SortFunc(entries, byKey)
	entries = slices.CompactFunc(entries, func(a, b entry) bool { return a.key == b.key })
	tidied := entries[:0]
	var folder key
	var hasFolder bool
	for _, each := range entries {
		if prefix, _ := each.key.split(); prefix != folder {
			folder, hasFolder = prefix, each.key.isTop() || isFolder(find(tidied, each.key.parent()))
		}
		if hasFolder && (!each.key.isTop() || each.mode.IsDir()) {
			tidied = append(tidied, each)
		}
	}
	return tidied
}

func isFolder(e *entry) bool { return e != nil && e.mode.IsDir() }

// joinLinks marks the files that have several names among the entries. Names of one file have the same stamp.
func joinLinks(entries []entry, linked []key) {
	slices.Sort(linked)
	firsts := map[uint64]*entry{}
	for _, name := range slices.Compact(linked) {
		each := find(entries, name)
		if each == nil || !each.isFile() {
			continue
		}
		if first := firsts[each.stamp]; first != nil {
			first.link, each.link = string(first.key), string(first.key)
			continue
		}
		firsts[each.stamp] = each
	}
}
