package snapshot

import (
	"context"
	"fmt"
	"hash"
	"sync"

	"golang.org/x/sync/errgroup"
)

const (
	// packBytes is the size from which a pack is closed.
	packBytes = 4 << 20
	// parallelUploads is how many packs of one attempt are on their way at once.
	parallelUploads = 2
	// maxKnown bounds the chunks that an attempt remembers, which is enough for 20 GB. Others are stored again if they recur.
	maxKnown = 1_000_000
)

// writer stores the chunks of one attempt. Its lanes may be used at the same time.
type writer struct {
	vault           vault
	origin, attempt string
	// budget bounds the bytes that are stored, unless it is 0.
	budget int64
	// avoid has the packs that the result should no longer use.
	avoid usage

	// ctx ends when an upload has failed.
	ctx     context.Context
	cancel  context.CancelFunc
	uploads *errgroup.Group
	// spare has the buffers of packs that have been uploaded.
	spare chan []byte

	mu sync.Mutex
	// known has the chunks that need not be stored again.
	known map[sum]ref
	// sizes has the size so far of each new pack.
	sizes usage
	added int64
}

// newWriter returns a writer that must be closed.
func newWriter(ctx context.Context, t Timeline, attemptID string) *writer {
	w := &writer{
		vault: t.vault(), origin: t.name, attempt: attemptID,
		spare: make(chan []byte, parallelUploads), known: map[sum]ref{}, sizes: usage{},
	}
	ctx, w.cancel = context.WithCancel(ctx)
	w.uploads, w.ctx = errgroup.WithContext(ctx)
	w.uploads.SetLimit(parallelUploads)
	return w
}

// close ends the uploads that are still running.
func (w *writer) close() {
	w.cancel()
	_ = w.uploads.Wait() // A failure that matters has been returned by a lane.
}

// offer lets the result refer to a chunk of the manifest that the attempt builds on.
func (w *writer) offer(r ref) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !r.isZero() && w.avoid[r.Pack] == 0 && len(w.known) < maxKnown {
		w.known[r.Sum] = r
	}
}

func (w *writer) lookUp(name sum) (ref, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	r, found := w.known[name]
	return r, found
}

// place gives a chunk its place at the end of a pack. For the pack "" it begins a new one.
func (w *writer) place(pack string, name sum, length int) (ref, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.added += int64(length); w.budget > 0 && w.added > w.budget {
		return ref{}, fmt.Errorf("%w: this one needs more than the %d bytes that it may add", ErrFull, w.budget)
	}
	if pack == "" {
		pack = packName(w.origin, w.attempt, len(w.sizes))
	}
	r := ref{Sum: name, Pack: pack, Offset: uint32(w.sizes[pack]), Length: uint32(length)}
	w.sizes.add(r)
	if len(w.known) < maxKnown {
		w.known[name] = r
	}
	return r, nil
}

// lane fills one pack after another, for one goroutine.
type lane struct {
	*writer
	hash    hash.Hash
	pack    string
	buffer  []byte
	scratch []byte
}

func (w *writer) newLane() *lane { return &lane{writer: w, hash: w.vault.newHash("chunk")} }

func (l *lane) nameOf(plain []byte) sum {
	l.hash.Reset()
	l.hash.Write(plain)
	return sumOf(l.hash)
}

// put stores a chunk, unless it is known.
func (l *lane) put(plain []byte) (ref, error) {
	name := l.nameOf(plain)
	if r, found := l.lookUp(name); found {
		return r, nil
	}
	return l.store(name, plain)
}

// putNode is put for a node that the next Take is likely to read.
func (l *lane) putNode(node []byte) (ref, error) {
	r, err := l.put(node)
	if err == nil && attemptOf(r.Pack) == l.attempt {
		l.vault.cache.put(r.Sum, node)
	}
	return r, err
}

func (l *lane) store(name sum, plain []byte) (ref, error) {
	if len(l.buffer) >= packBytes {
		l.flush()
	}
	if l.ctx.Err() != nil {
		return ref{}, context.Cause(l.ctx)
	}
	l.scratch = compress(l.scratch[:0], plain)
	l.makeRoom(len(l.scratch))
	offset := len(l.buffer)
	l.buffer = l.vault.keyring.AppendSealed(l.buffer, sealKey(name), l.scratch)
	r, err := l.place(l.pack, name, len(l.buffer)-offset)
	l.pack = r.Pack
	return r, err
}

// makeRoom gives a pack that turns out not to be small its whole buffer at once.
func (l *lane) makeRoom(length int) {
	const wholePack = packBytes + 2*maxChunkBytes
	if len(l.buffer)+length > bulkBytes && cap(l.buffer) < wholePack {
		l.buffer = append(make([]byte, 0, wholePack), l.buffer...)
	}
}

// flush closes the lane's pack, and starts its upload.
func (l *lane) flush() {
	if l.pack == "" {
		return
	}
	pack, data := l.pack, l.buffer
	l.uploads.Go(func() error {
		if err := l.vault.blobs.Put(l.ctx, pack, data); err != nil {
			return err
		}
		select {
		case l.spare <- data[:0]:
		default:
		}
		return nil
	})
	l.pack, l.buffer = "", nil
	select {
	case l.buffer = <-l.spare:
	default:
	}
}

// finish stores the shelves and the root of a manifest, and returns once all packs are durable. The other lanes must have
// been flushed. The manifest may use the packs of an older one.
func (l *lane) finish(leaves []leaf, entries int, older *manifest) (base, error) {
	top, used := root{entries: entries, packs: usage{}}, usage{}
	for i := range leaves {
		leaves[i].addUsage(used)
	}
	for _, shelf := range older.shelves {
		l.offer(shelf)
	}
	for _, shelf := range cutShelves(leaves) {
		r, err := l.putNode(encodeShelf(shelf))
		if err != nil {
			return base{}, err
		}
		top.shelves = append(top.shelves, r)
		used.add(r)
	}
	for pack := range used {
		top.packs[pack] = max(older.packs[pack], l.sizes[pack])
	}
	node := top.encode()
	at, err := l.store(l.nameOf(node), node)
	if err != nil {
		return base{}, err
	}
	l.vault.cache.put(at.Sum, node)
	l.flush()
	return base{
		State:      state{Root: at, Files: digestAll(leaves, func(l leaf) sum { return l.files })},
		Look:       digestAll(leaves, func(l leaf) sum { return l.look }),
		Unreported: l.added,
	}, l.uploads.Wait()
}
