package snapshot

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/internal/snapshot/blob"
	"github.com/agentmesh/agentmesh/kv"
)

// sum is the first half of a SHA-256 hash or HMAC.
type sum [16]byte

func sumOf(h hash.Hash) sum {
	var whole [sha256.Size]byte
	return sum(h.Sum(whole[:0]))
}

// ref names a chunk and says where it is. It is zero for a run of zeros, which is not stored.
type ref struct {
	Sum    sum    `json:"sum"`
	Pack   string `json:"pack"`
	Offset uint32 `json:"offset,omitzero"`
	Length uint32 `json:"length"`
}

func (r ref) isZero() bool { return r.Pack == "" }
func (r ref) end() int64   { return int64(r.Offset) + int64(r.Length) }

// A pack's name is "origin/attempt-number", where the origin is the timeline that wrote it.
func packName(origin, attemptID string, number int) string {
	return fmt.Sprintf("%s/%s-%d", origin, attemptID, number)
}

func originOf(pack string) string {
	origin, _, _ := strings.Cut(pack, "/")
	return origin
}

func attemptOf(pack string) string {
	_, file, _ := strings.Cut(pack, "/")
	id, _, _ := strings.Cut(file, "-")
	return id
}

// usage has a number of bytes for each of some packs.
type usage map[string]int64

func (u usage) add(r ref) {
	if !r.isZero() {
		u[r.Pack] += int64(r.Length)
	}
}

func (u usage) merge(other usage) {
	for pack, size := range other {
		u[pack] += size
	}
}

func (u usage) total() (total int64) {
	for _, size := range u {
		total += size
	}
	return total
}

// A chunk's first byte, under the seal, says how the rest is encoded.
const (
	encodedPlain = iota
	encodedZstd
)

const (
	// parallelCalls is how many calls one step has in flight to the blob store.
	parallelCalls = 4
	// maxGap is how much unwanted data a read takes in, to get two chunks with one call.
	maxGap = 128 << 10
	// nodesAtOnce bounds the nodes of a manifest that are fetched together.
	nodesAtOnce = 256
)

// The seal authenticates each chunk, so zstd's own checksum is left out.
var (
	compressor = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false), // The options are valid.
			zstd.WithWindowSize(128<<10), zstd.WithEncoderConcurrency(min(runtime.GOMAXPROCS(0), 8)))
		return encoder
	})
	decompressor = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(min(runtime.GOMAXPROCS(0), 8))) // The options are valid.
		return decoder
	})
)

// vault names, seals and reads the chunks of one tenant.
type vault struct {
	blobs   blob.Store
	keyring *kv.Keyring
	// key is the tenant's own, so equal content has another name for each tenant.
	key string
	// cache is nil where everything must come from the blob store.
	cache *cache
}

func (t Timeline) vault() vault {
	s := t.store
	return vault{blobs: s.blobs, keyring: s.keyring, key: s.keyring.Digest("snapshot chunks", t.tenant), cache: s.cache}
}

// newHash returns a keyed hash. Hashes for different purposes never agree.
func (v vault) newHash(purpose string) hash.Hash { return hmac.New(sha256.New, []byte(v.key+purpose)) }

// sealKey binds a sealed chunk to its name, so that it cannot stand in for another.
func sealKey(name sum) string { return "chunk " + string(name[:]) }

// compress appends the encoded form of a chunk to an empty buffer.
func compress(buffer, plain []byte) []byte {
	buffer = compressor().EncodeAll(plain, append(buffer, encodedZstd))
	if len(buffer) > len(plain) {
		buffer = append(append(buffer[:0], encodedPlain), plain...)
	}
	return buffer
}

// unseal returns a stored chunk in its encoded form.
func (v vault) unseal(r ref, sealed []byte) ([]byte, error) {
	encoded, err := v.keyring.Open(sealKey(r.Sum), sealed)
	if err != nil || len(encoded) == 0 {
		return nil, fmt.Errorf("%w: the chunk at byte %d of the pack %s does not open", ErrDamaged, r.Offset, r.Pack)
	}
	return encoded, nil
}

func decompress(encoded []byte) ([]byte, error) {
	switch encoded[0] {
	case encodedPlain:
		return encoded[1:], nil
	case encodedZstd:
		return decompressor().DecodeAll(encoded[1:], nil)
	default:
		return nil, kv.ErrNewerFormat
	}
}

// fetch returns the contents of chunks, in the order of refs.
func (v vault) fetch(ctx context.Context, refs []ref) ([][]byte, error) {
	chunks := make([][]byte, len(refs))
	err := v.eachEncoded(ctx, refs, func(i int, encoded []byte) (err error) {
		chunks[i], err = decompress(encoded)
		return err
	})
	return chunks, err
}

// eachEncoded reads and unseals chunks, and visits them in any order and in parallel. Chunks that lie close together
// are read with one call.
func (v vault) eachEncoded(ctx context.Context, refs []ref, visit func(i int, encoded []byte) error) error {
	order := make([]int, len(refs))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(strings.Compare(refs[a].Pack, refs[b].Pack), cmp.Compare(refs[a].Offset, refs[b].Offset))
	})
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelCalls)
	for len(order) > 0 {
		count := 1
		for count < len(order) && isNear(refs[order[count-1]], refs[order[count]]) {
			count++
		}
		run := order[:count]
		order = order[count:]
		group.Go(func() error { return v.fetchRun(ctx, refs, run, visit) })
	}
	return group.Wait()
}

func isNear(a, b ref) bool { return a.Pack == b.Pack && int64(b.Offset)-a.end() <= maxGap }

// fetchRun reads the chunks that have some indexes in refs.
func (v vault) fetchRun(ctx context.Context, refs []ref, run []int, visit func(int, []byte) error) error {
	first, last := refs[run[0]], refs[run[len(run)-1]]
	stored := make([]byte, last.end()-int64(first.Offset))
	err := v.blobs.Get(ctx, first.Pack, int64(first.Offset), stored)
	if errors.Is(err, blob.ErrMissing) {
		return fmt.Errorf("%w: the pack %s is missing or cut short", ErrDamaged, first.Pack)
	}
	if err != nil {
		return err
	}
	for _, i := range run {
		encoded, err := v.unseal(refs[i], stored[refs[i].Offset-first.Offset:][:refs[i].Length])
		if err == nil {
			err = visit(i, encoded)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// eachNode reads chunks of a manifest through the cache, and visits them in order. The visitor must not change them.
func (v vault) eachNode(ctx context.Context, refs []ref, visit func(i int, node []byte) error) error {
	for start := 0; start < len(refs); start += nodesAtOnce {
		batch := refs[start:min(start+nodesAtOnce, len(refs))]
		nodes := make([][]byte, len(batch))
		var missing []ref
		for i, each := range batch {
			if nodes[i] = v.cache.get(each.Sum); nodes[i] == nil {
				missing = append(missing, each)
			}
		}
		fetched, err := v.fetch(ctx, missing)
		if err != nil {
			return err
		}
		for i, node := range nodes {
			if node == nil {
				node, fetched = fetched[0], fetched[1:]
				v.cache.put(batch[i].Sum, node)
			}
			if err := visit(start+i, node); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v vault) root(ctx context.Context, at ref) (top root, _ error) {
	err := v.eachNode(ctx, []ref{at}, func(_ int, node []byte) (err error) {
		top, err = decodeRoot(node, at)
		return err
	})
	return top, err
}
