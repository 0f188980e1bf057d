package snapshot

import (
	"context"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"
)

const (
	// batchBytes is how much content is fetched in one step.
	batchBytes = 4 << 20
	// batchesAhead is how many steps a bulk read is ahead of its consumer.
	batchesAhead = 3
)

// walker goes through the chunks of some files in order, and reads their lists on the way.
type walker struct {
	vault vault
	files []*content
	// levels has the parts that remain at each depth of the present file, from its top down.
	levels [][]part
	depth  int
	// onList, if set, is told of each list.
	onList func(ref)
}

// next returns the next chunk or hole, or io.EOF.
func (w *walker) next(ctx context.Context) (part, error) {
	for {
		level := len(w.levels) - 1
		switch {
		case level < 0 && len(w.files) == 0:
			return part{}, io.EOF
		case level < 0:
			w.levels, w.depth, w.files = append(w.levels, w.files[0].parts), int(w.files[0].depth), w.files[1:]
		case len(w.levels[level]) == 0:
			w.levels = w.levels[:level]
		default:
			p := w.levels[level][0]
			w.levels[level] = w.levels[level][1:]
			if level == w.depth {
				return p, nil
			}
			if err := w.descend(ctx, p.ref); err != nil {
				return part{}, err
			}
		}
	}
}

func (w *walker) descend(ctx context.Context, list ref) error {
	if w.onList != nil {
		w.onList(list)
	}
	return w.vault.eachNode(ctx, []ref{list}, func(_ int, node []byte) error {
		d := newDecoder(node)
		w.levels = append(w.levels, decodeParts(d))
		return d.finish()
	})
}

// batch returns the next parts, up to about batchBytes of stored content, or io.EOF.
func (w *walker) batch(ctx context.Context) (parts []part, _ error) {
	const perPart = 256 // This bounds the number of parts, however small they are.
	for size := int64(0); size < batchBytes; size += perPart {
		p, err := w.next(ctx)
		if err == io.EOF && len(parts) > 0 { //nolint:errorlint // It comes straight from next.
			break
		}
		if err != nil {
			return nil, err
		}
		if parts = append(parts, p); !p.isZero() {
			size += p.size
		}
	}
	return parts, nil
}

// eachBatch visits all that remains.
func (w *walker) eachBatch(ctx context.Context, visit func([]part) error) error {
	for {
		parts, err := w.batch(ctx)
		if err == io.EOF { //nolint:errorlint // It comes straight from batch.
			return nil
		}
		if err == nil {
			err = visit(parts)
		}
		if err != nil {
			return err
		}
	}
}

// piece is the bytes of a part, or the length of a hole.
type piece struct {
	data []byte
	hole int64
}

// chunksOf leaves out the holes.
func chunksOf(parts []part) []ref {
	refs := make([]ref, 0, len(parts))
	for _, each := range parts {
		if !each.isZero() {
			refs = append(refs, each.ref)
		}
	}
	return refs
}

func (v vault) pieces(ctx context.Context, parts []part) ([]piece, error) {
	chunks, err := v.fetch(ctx, chunksOf(parts))
	if err != nil {
		return nil, err
	}
	pieces := make([]piece, len(parts))
	for i, each := range parts {
		if each.isZero() {
			pieces[i].hole = each.size
			continue
		}
		if pieces[i].data, chunks = chunks[0], chunks[1:]; int64(len(pieces[i].data)) != each.size {
			return nil, fmt.Errorf("%w: the chunk at byte %d of the pack %s has the wrong length", ErrDamaged, each.Offset, each.Pack)
		}
	}
	return pieces, nil
}

// contentReader reads the contents of some files, one after the other.
type contentReader struct {
	more   func() ([]piece, error)
	pieces []piece
	// err stays once it is set.
	err error
}

func (r *contentReader) Read(into []byte) (int, error) {
	if len(r.pieces) == 0 && r.err == nil {
		r.pieces, r.err = r.more()
	}
	if r.err != nil {
		return 0, r.err
	}
	first := &r.pieces[0]
	n := copy(into, first.data)
	first.data = first.data[n:]
	if first.hole > 0 {
		n = int(min(int64(len(into)), first.hole))
		clear(into[:n])
		first.hole -= int64(n)
	}
	if len(first.data) == 0 && first.hole == 0 {
		r.pieces = r.pieces[1:]
	}
	return n, nil
}

// read fetches contents only as they are read.
func (v vault) read(ctx context.Context, files ...*content) *contentReader {
	w := &walker{vault: v, files: files}
	return &contentReader{more: func() ([]piece, error) {
		parts, err := w.batch(ctx)
		if err != nil {
			return nil, err
		}
		return v.pieces(ctx, parts)
	}}
}

// readAhead fetches contents in the background, until stop is called.
func (v vault) readAhead(ctx context.Context, files []*content) (_ *contentReader, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	group, ctx := errgroup.WithContext(ctx)
	batches := make(chan chan []piece, batchesAhead)
	group.Go(func() error {
		err := (&walker{vault: v, files: files}).eachBatch(ctx, func(parts []part) error {
			batch := make(chan []piece, 1)
			select {
			case batches <- batch:
			case <-ctx.Done():
				return ctx.Err()
			}
			group.Go(func() error {
				pieces, err := v.pieces(ctx, parts)
				batch <- pieces
				return err
			})
			return nil
		})
		close(batches)
		return err
	})
	more := func() ([]piece, error) {
		if batch, isOpen := <-batches; isOpen {
			if pieces := <-batch; pieces != nil {
				return pieces, nil
			}
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		return nil, io.EOF
	}
	return &contentReader{more: more}, func() {
		cancel()
		_ = group.Wait() // The reader has returned any failure that it came to.
	}
}
