package volume

import (
	"context"
	"iter"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	// maxScanners bounds the goroutines of one scan.
	maxScanners = 4
	// scanBatch is how many entries a scanner examines in one step. The steps of a large folder are shared among scanners.
	scanBatch = 256
	// maxPathBytes bounds a folder's path. The paths of a chain of folders grow with the square of its depth.
	maxPathBytes = 32 << 10
)

// Scan is [providers.Volume.ScanFiles].
func (v Volume) Scan(ctx context.Context) iter.Seq2[providers.File, error] {
	return func(yield func(providers.File, error) bool) {
		root, err := v.open()
		if err != nil {
			yield(providers.File{}, err)
			return
		}
		defer root.close()
		root.scratch.sweep(ctx, root)

		ctx, stop := context.WithCancel(ctx)
		defer stop()
		found := make(chan []providers.File, 4*maxScanners)
		go func() {
			defer close(found)
			err = v.scan(ctx, root, found)
		}()
		defer func() {
			stop()
			for range found { // The scanners use the root until they have closed the channel.
			}
		}()
		for batch := range found {
			for _, file := range batch {
				if !yield(file, nil) {
					return
				}
			}
		}
		if err != nil {
			yield(providers.File{}, err)
		}
	}
}

func (v Volume) scan(ctx context.Context, root folder, found chan<- []providers.File) error {
	steps := newAgenda(step{names: topFolders})
	scanners, ctx := errgroup.WithContext(ctx)
	for range min(runtime.GOMAXPROCS(0), maxScanners) {
		scanners.Go(func() error {
			s := scanner{volume: v, at: cursor{root: root}, steps: steps, buffer: make([]byte, namesBuffer)}
			return s.run(ctx, found)
		})
	}
	return scanners.Wait()
}

// step is a part of a scan: some names in a folder or, if there are none, a folder to list.
type step struct {
	path  string
	names []string
}

type scanner struct {
	volume Volume
	at     cursor
	steps  *agenda
	buffer []byte
}

func (s *scanner) run(ctx context.Context, found chan<- []providers.File) error {
	defer s.at.close()
	defer s.steps.close()
	for next, ok := s.steps.take(); ok; next, ok = s.steps.take() {
		files, err := s.examine(next)
		if err != nil {
			return err
		}
		select {
		case found <- files:
		case <-ctx.Done():
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		s.steps.done()
	}
	return nil
}

// examine returns the entries of a step, and adds the steps that follow from it.
func (s *scanner) examine(next step) ([]providers.File, error) {
	if len(next.path) > maxPathBytes {
		return nil, contract.Errorf(contract.FailedPrecondition,
			"the folders below %.256q are nested too deeply: a path may have %d bytes", next.path, maxPathBytes)
	}
	dir, err := s.at.enter(next.path)
	if err == nil && next.names == nil {
		next.names, err = dir.names(s.buffer, maxScanned)
	}
	if isGone(err) {
		return nil, nil
	}
	if err != nil {
		return nil, s.volume.explain(next.path, err)
	}
	if len(next.names) > scanBatch {
		for names := range slices.Chunk(next.names[scanBatch:], scanBatch) {
			s.steps.add(step{next.path, names})
		}
		next.names = next.names[:scanBatch]
	}
	files, err := s.volume.describeAll(dir, next.names)
	if err != nil {
		return nil, err
	}
	folders := 0
	for _, file := range files {
		if file.Mode.IsDir() {
			s.steps.add(step{path: file.Path})
			folders++
		}
	}
	if next.path == "" && folders != len(topFolders) { // A snapshot must not take this for a sandbox with no files.
		return nil, contract.Errorf(contract.FailedPrecondition, "the sandbox's workspace or home has been removed")
	}
	return files, nil
}

// describeAll returns the entries that have the names, less those that are gone.
func (v Volume) describeAll(dir folder, names []string) ([]providers.File, error) {
	files := make([]providers.File, 0, len(names))
	for _, name := range names {
		file, err := dir.describe(name)
		if err == nil {
			files = append(files, file)
		} else if !isGone(err) {
			return nil, v.explain(dir.pathOf(name), err)
		}
	}
	return files, nil
}

// agenda holds the steps that a scan has yet to take. The latest comes first, which keeps it short and each cursor nearby.
type agenda struct {
	mu      sync.Mutex
	changed sync.Cond
	waiting []step
	// unfinished counts the steps that wait or are being taken.
	unfinished int
	closed     bool
}

func newAgenda(first step) *agenda {
	a := &agenda{waiting: []step{first}, unfinished: 1}
	a.changed.L = &a.mu
	return a
}

func (a *agenda) add(next step) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.waiting = append(a.waiting, next)
	a.unfinished++
	a.changed.Signal()
}

// take waits for a step, after which the caller calls done. It reports false once the scan is over.
func (a *agenda) take() (step, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for len(a.waiting) == 0 && a.unfinished > 0 && !a.closed {
		a.changed.Wait()
	}
	if len(a.waiting) == 0 || a.closed {
		return step{}, false
	}
	next := a.waiting[len(a.waiting)-1]
	a.waiting = a.waiting[:len(a.waiting)-1]
	return next, true
}

func (a *agenda) done() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.unfinished--
}

// close ends the scan for all scanners. The first one to finish or to fail calls it.
func (a *agenda) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.closed = true
	a.changed.Broadcast()
}
