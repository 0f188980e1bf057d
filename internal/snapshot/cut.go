package snapshot

import (
	"bytes"
	"context"
	"encoding/binary"
	"hash"
	"io"

	"github.com/restic/chunker"
)

// These numbers decide where files are cut, and so what their sums are. They are part of the stored format.
const (
	polynomial = chunker.Pol(0x3DA3358B4DC173)
	// A chunk has 20 KiB on average. That is small, so that a small change to a large file stores little.
	minChunkBytes, chunkBits, maxChunkBytes = 12 << 10, 13, 48 << 10
	// wholeBytes is the size up to which a file, or the rest of one, is not cut.
	wholeBytes = 24 << 10

	// maxInlineParts is how many parts an entry holds itself. More go into lists, which are cut by the sums of their parts.
	maxInlineParts              = 8
	minList, usualList, maxList = 16, 64, 256
)

var zeros [maxChunkBytes]byte

// cutter stores the contents of files, one at a time.
type cutter struct {
	*lane
	boundaries *chunker.BaseChunker
	fileHash   hash.Hash
	// window[start:end] has been read from the file, and is yet to be stored.
	window     []byte
	start, end int
	atEnd      bool
}

func newCutter(l *lane) *cutter {
	return &cutter{
		lane: l, fileHash: l.vault.newHash("file"), window: make([]byte, 3*maxChunkBytes),
		boundaries: chunker.NewBase(polynomial,
			chunker.WithBaseBoundaries(minChunkBytes, maxChunkBytes), chunker.WithBaseAverageBits(chunkBits)),
	}
}

// open begins a file, and returns its first bytes.
func (c *cutter) open(file io.Reader) ([]byte, error) {
	c.start, c.end, c.atEnd = 0, 0, false
	err := c.fill(file)
	return c.window[:c.end], err
}

// fill makes sure that the window has a whole chunk, or else the rest of the file.
func (c *cutter) fill(file io.Reader) error {
	if c.atEnd || c.end-c.start >= maxChunkBytes {
		return nil
	}
	if c.ctx.Err() != nil {
		return context.Cause(c.ctx)
	}
	c.start, c.end = 0, copy(c.window, c.window[c.start:c.end])
	for c.end < len(c.window) {
		n, err := file.Read(c.window[c.end:])
		c.end += n
		if err == io.EOF { // A reader's true end is never wrapped, but a broken connection's EOF is.
			c.atEnd = true
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// next returns the next chunk of the window.
func (c *cutter) next() []byte {
	chunk := c.window[c.start:c.end]
	if len(chunk) > wholeBytes {
		length := c.boundaries.NextSplitPoint(chunk)
		if length >= 0 {
			chunk = chunk[:length]
		} else {
			c.boundaries.NextSplitPoint(zeros[:]) // The file ends here. Reaching a boundary makes the chunker ready for the next.
		}
	}
	c.start += len(chunk)
	return chunk
}

// cut stores the file that open has begun.
func (c *cutter) cut(file io.Reader) (*content, error) {
	c.fileHash.Reset()
	lists, hole := lister{lane: c.lane}, int64(0)
	for c.start < c.end {
		if chunk := c.next(); bytes.Equal(chunk, zeros[:len(chunk)]) {
			hole += int64(len(chunk))
		} else {
			r, err := c.put(chunk)
			if err != nil {
				return nil, err
			}
			c.add(&lists, part{size: hole})
			c.add(&lists, part{ref: r, size: int64(len(chunk))})
			hole = 0
		}
		if err := c.fill(file); err != nil {
			return nil, err
		}
	}
	c.add(&lists, part{size: hole})
	result, err := lists.finish()
	switch {
	case err != nil:
		return nil, err
	case len(result.parts) == 0:
		return noContent, nil
	case result.isOneChunk():
		result.sum = result.parts[0].Sum
	default:
		result.sum = sumOf(c.fileHash)
	}
	return result, nil
}

func (c *cutter) add(lists *lister, p part) {
	if p.size > 0 {
		c.scratch = binary.AppendVarint(append(c.scratch[:0], p.Sum[:]...), p.size)
		c.fileHash.Write(c.scratch)
		lists.add(0, p)
	}
}

// lister builds the lists of one file's parts, and keeps only the open list of each depth in memory.
type lister struct {
	lane   *lane
	open   [][]part
	listed usage
	err    error
}

func (l *lister) add(depth int, p part) {
	if depth == len(l.open) {
		l.open = append(l.open, nil)
	}
	l.open[depth] = append(l.open[depth], p)
	if count := len(l.open[depth]); count == maxList || (count >= minList && p.Sum[0]%usualList == 1) {
		l.closeList(depth)
	}
}

func (l *lister) closeList(depth int) {
	parts := l.open[depth]
	if len(parts) == 0 {
		return
	}
	if l.listed == nil {
		l.listed = usage{}
	}
	e := newEncoder()
	encodeParts(e, parts)
	r, err := l.lane.put(e.bytes)
	if err != nil {
		l.err = err
	}
	l.listed.add(r)
	if depth == 0 {
		for _, each := range parts {
			l.listed.add(each.ref)
		}
	}
	l.open[depth] = parts[:0]
	l.add(depth+1, part{ref: r, size: sizeOf(parts)})
}

// finish returns the content, without its sum.
func (l *lister) finish() (*content, error) {
	for depth := 0; depth < len(l.open); depth++ {
		if depth == len(l.open)-1 && len(l.open[depth]) <= maxInlineParts {
			return &content{parts: l.open[depth], depth: uint8(depth), listed: l.listed}, l.err
		}
		l.closeList(depth)
	}
	return &content{}, l.err
}
