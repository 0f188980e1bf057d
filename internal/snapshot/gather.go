package snapshot

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/providers"
)

const (
	// maxLanes is how many reads of one sandbox run at once.
	maxLanes = 3
	// One call reads up to this many files, and ends with the file that passes this size.
	filesPerRead, bytesPerRead = 4096, 32 << 20
	// databasesPerRead is how many databases are read at one moment.
	databasesPerRead = 16
)

// SQLite keeps a database in a file that begins with sqliteHeader, and in files beside it that have these suffixes.
// They are valid only together. The index in "-shm" is written through memory, which may leave no trace in its times.
// That does no harm, because the first process to open a database builds its index anew.
var (
	sqliteHeader    = []byte("SQLite format 3\x00")
	journalSuffixes = []string{"-wal", "-journal", "-shm"}
)

// databaseOf returns the database that a file would be a journal of, by its name.
func databaseOf(k key) (database key, isJournal bool) {
	for _, suffix := range journalSuffixes {
		if rest, found := strings.CutSuffix(string(k), suffix); found && !strings.HasSuffix(rest, "\x00") {
			return key(rest), true
		}
	}
	return "", false
}

func withJournals(database key) []key {
	names := []key{database}
	for _, suffix := range journalSuffixes {
		names = append(names, database+key(suffix))
	}
	return names
}

// addDatabase has a file read together with its journals, if there is such a file.
func (c *changes) addDatabase(entries []entry, database key) {
	if e := find(entries, database); e != nil && e.isFile() && !c.databases[database] {
		c.databases[database] = true
		c.bytes += e.size
	}
}

func (c *changes) isInDatabase(e *entry) bool {
	database, _ := databaseOf(e.key)
	return c.databases[e.key] || c.databases[database]
}

// read stores the contents of the files that may have changed, and brings the entries up to date with what it finds.
func (b *build) read(ctx context.Context, c changes) error {
	if len(c.files)+len(c.databases) == 0 {
		return nil
	}
	main := newCutter(b.main)
	gone, databases, err := b.readFiles(ctx, main, c)
	if err != nil {
		return err
	}
	for _, each := range databases {
		c.databases[each] = true
	}
	var appeared []entry
	for batch := range slices.Chunk(slices.Sorted(maps.Keys(c.databases)), databasesPerRead) {
		found, err := b.readDatabases(ctx, main, batch, c.exclude, gone)
		if err != nil {
			return err
		}
		appeared = append(appeared, found...)
	}
	if len(gone) > 0 {
		b.entries = slices.DeleteFunc(b.entries, func(e entry) bool { return gone[e.key] })
	}
	if len(appeared) > 0 {
		b.entries = tidy(append(b.entries, appeared...))
	}
	return nil
}

// readFiles reads ordinary files, in parallel if there is much to read. It returns those that it did not get,
// and which of them have turned out to be databases.
func (b *build) readFiles(ctx context.Context, main *cutter, c changes) (gone map[key]bool, databases []key, _ error) {
	batches := queueBatches(c.files)
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	for i := range min(len(batches), maxLanes, runtime.GOMAXPROCS(0)) {
		group.Go(func() error {
			cutter := main
			if i > 0 {
				cutter = newCutter(b.newLane())
				defer cutter.flush()
			}
			for batch := range batches {
				found, err := b.readBatch(ctx, cutter, batch)
				if err != nil {
					return err
				}
				mu.Lock()
				databases = append(databases, found...)
				mu.Unlock()
			}
			return nil
		})
	}
	err := group.Wait()
	gone = map[key]bool{}
	for _, each := range c.files {
		if each.content == nil {
			gone[each.key] = true
		}
	}
	return gone, databases, err
}

// queueBatches returns a closed channel that has the files of each call.
func queueBatches(files []*entry) <-chan []*entry {
	var batches [][]*entry
	for len(files) > 0 {
		count, size := 0, int64(0)
		for ; count < min(len(files), filesPerRead) && size < bytesPerRead; count++ {
			size += files[count].size
		}
		batches, files = append(batches, files[:count]), files[count:]
	}
	queue := make(chan []*entry, len(batches))
	for _, batch := range batches {
		queue <- batch
	}
	close(queue)
	return queue
}

func (b *build) readBatch(ctx context.Context, c *cutter, files []*entry) (databases []key, _ error) {
	wanted, paths := make(map[string]*entry, len(files)), make([]string, len(files))
	for i, each := range files {
		paths[i] = each.key.path()
		wanted[paths[i]] = each
	}
	err := b.readPaths(ctx, paths, false, func(file providers.File, data io.Reader) error {
		e := wanted[file.Path]
		if e == nil {
			return nil
		}
		head, err := c.open(data)
		if err != nil {
			return err
		}
		// A database may have no journal during the scan, and be in the middle of a write now.
		if bytes.HasPrefix(head, sqliteHeader) {
			databases = append(databases, e.key)
			return nil
		}
		return b.readInto(e, c, file, data)
	})
	return databases, err
}

// readDatabases reads databases and their journals as they are at one moment. It also asks for the journals that the scan did
// not show, and returns the entries of those that it gets. It notes in gone which of the others are there.
func (b *build) readDatabases(ctx context.Context, c *cutter, databases []key, exclude []string, gone map[key]bool) ([]entry, error) {
	wanted := map[string]*entry{}
	var unscanned []*entry
	for _, database := range databases {
		for _, name := range withJournals(database) {
			e := find(b.entries, name)
			if isExcluded(name.path(), exclude) || (e != nil && !e.isFile()) {
				continue
			}
			if e == nil {
				e = &entry{key: name}
				unscanned = append(unscanned, e)
			}
			wanted[name.path()], gone[name] = e, true
		}
	}
	err := b.readPaths(ctx, slices.Sorted(maps.Keys(wanted)), true, func(file providers.File, data io.Reader) error {
		e := wanted[file.Path]
		if e == nil {
			return nil
		}
		head, err := c.open(data)
		if err != nil {
			return err
		}
		isDatabase := bytes.HasPrefix(head, sqliteHeader)
		if err := b.readInto(e, c, file, data); err != nil {
			return err
		}
		if isDatabase {
			e.content.database = true
		}
		delete(gone, e.key)
		return nil
	})
	var appeared []entry
	for _, each := range unscanned {
		if each.content != nil {
			appeared = append(appeared, *each)
		}
	}
	return appeared, err
}

// readPaths calls the Volume. It ends each content at the size that the file had, so that one which keeps growing is read to an end.
// An error of its own comes back as it is, whatever the Volume makes of it.
func (b *build) readPaths(ctx context.Context, paths []string, atOnce bool, each func(providers.File, io.Reader) error) error {
	var failure error
	err := b.files.Volume.ReadFiles(ctx, b.files.Instance, paths, atOnce, func(file providers.File, data io.Reader) error {
		if b.readBytes.Add(min(file.Size, MaxBytes+1)) > MaxBytes && failure == nil {
			failure = errTooManyBytes // Files can grow after the scan has counted them.
		}
		if file.Mode.IsRegular() && failure == nil {
			failure = each(file, io.LimitReader(data, file.Size))
		}
		return failure
	})
	if failure != nil && (err == nil || b.ctx.Err() != nil || errors.Is(failure, ErrFull) || errors.Is(failure, errTooManyBytes)) {
		return failure
	}
	return err
}

// readInto stores the file that a cutter has opened, and makes its entry describe what was read.
func (b *build) readInto(e *entry, c *cutter, file providers.File, data io.Reader) error {
	stored, err := c.cut(data)
	if err != nil {
		return err
	}
	read := newStamper(b.files).entry(file)
	size := sizeOf(stored.parts)
	if read.stamp != e.stamp || size != read.size {
		read.stamp = 0 // It has changed since the scan, so it may change again within the same tick.
	}
	e.mode, e.seconds, e.nanos, e.size, e.stamp, e.content = read.mode, read.seconds, read.nanos, size, read.stamp, stored
	return nil
}
