package snapshot

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/volume"
	"github.com/agentmesh/agentmesh/internal/snapshot/blob"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/kv"
	"github.com/agentmesh/agentmesh/providers"
)

func TestMain(m *testing.M) { natstest.Main(m) }

const tenant = "acme"

// world is what the processes of one mesh share. Its blobs are in memory, where a test can look at them and damage them.
type world struct {
	t       testing.TB
	ctx     context.Context
	js      jetstream.JetStream
	keyring *kv.Keyring
	blobs   *memoryBlobs
}

func newWorld(t testing.TB) *world {
	w := &world{t: t, ctx: testkit.Context(t), js: natstest.NewAccount(t).JetStream(t), blobs: &memoryBlobs{data: map[string][]byte{}}}
	registry, err := kv.OpenBucket(w.ctx, w.js, kv.BucketConfig{Name: "registry", Replicas: 1})
	testkit.Must(t, err)
	w.keyring, err = kv.OpenKeyring(w.ctx, registry, strings.Repeat("k", kv.MinKeyLength))
	testkit.Must(t, err)
	return w
}

// process opens the store as another process would, with nothing cached.
func (w *world) process() *Store { return w.open(w.js, w.blobs) }

func (w *world) open(js jetstream.JetStream, blobs blob.Store) *Store {
	store, err := Open(w.ctx, js, 1, w.keyring, blobs)
	testkit.Must(w.t, err)
	return store
}

// watched is a process that calls a function around each write to the records or the blobs.
func (w *world) watched(around func(write func() error) error) *Store {
	return w.open(watchedStream{w.js, around}, watchedBlobs{w.blobs, around})
}

func (w *world) take(timeline Timeline, box *sandbox) contract.Snapshot {
	w.t.Helper()
	snapshot, err := timeline.Take(w.ctx, box.files(), Taking{Cause: contract.CauseTurn})
	testkit.Must(w.t, err)
	return snapshot
}

// restored returns a new sandbox with the files of a snapshot.
func (w *world) restored(timeline Timeline, id string) *sandbox {
	w.t.Helper()
	box := newSandbox(w.t)
	box.generation = 1000
	testkit.Must(w.t, timeline.Restore(w.ctx, box.files(), id, nil))
	return box
}

// read returns the regular files in the workspace's own folder, without changing the timeline.
func (w *world) read(timeline Timeline, id string) (map[string]string, error) {
	tree, err := timeline.Tree(w.ctx, id)
	if err != nil {
		return nil, err
	}
	entries, err := tree.List(w.ctx, tree.Workspace())
	files := map[string]string{}
	for _, each := range entries {
		data, readErr := io.ReadAll(tree.Open(w.ctx, each))
		files[each.Name], err = string(data), errors.Join(err, readErr)
	}
	return files, err
}

// mustBeEmptyAfterDeleting deletes timelines, and requires that no blob and no hold is left.
func (w *world) mustBeEmptyAfterDeleting(owners ...string) {
	w.t.Helper()
	store := w.process()
	for _, owner := range owners {
		testkit.Must(w.t, store.Of(tenant, owner).Delete(w.ctx))
	}
	testkit.Equal(w.t, "blobs", w.blobs.names(), nil)
	for entry, err := range store.bucket.Scan(w.ctx, "hold.>", 0) {
		w.t.Fatalf("the hold %s is left (%v)", entry.Key, err)
	}
}

type memoryBlobs struct {
	mu   sync.Mutex
	data map[string][]byte
	// refusal, if set, is what Put returns.
	refusal error
}

func (m *memoryBlobs) Put(_ context.Context, name string, data []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.refusal == nil {
		m.data[name] = slices.Clone(data)
	}
	return m.refusal
}

func (m *memoryBlobs) Get(_ context.Context, name string, offset int64, into []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if data := m.data[name]; int(offset)+len(into) <= len(data) {
		copy(into, data[offset:])
		return nil
	}
	return blob.ErrMissing
}

func (m *memoryBlobs) List(_ context.Context, folder string) ([]string, error) {
	return slices.DeleteFunc(m.names(), func(name string) bool { return !strings.HasPrefix(name, folder+"/") }), nil
}

func (m *memoryBlobs) Delete(_ context.Context, name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.data, name)
	return nil
}

func (m *memoryBlobs) Location() string { return fmt.Sprintf("s3://memory-%p", m) }
func (m *memoryBlobs) Close()           {}

func (m *memoryBlobs) names() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Sorted(maps.Keys(m.data))
}

func (m *memoryBlobs) size() (size int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, data := range m.data {
		size += int64(len(data))
	}
	return size
}

type watchedBlobs struct {
	blob.Store
	around func(func() error) error
}

func (w watchedBlobs) Put(ctx context.Context, name string, data []byte) error {
	return w.around(func() error { return w.Store.Put(ctx, name, data) })
}

func (w watchedBlobs) Delete(ctx context.Context, name string) error {
	return w.around(func() error { return w.Store.Delete(ctx, name) })
}

type watchedStream struct {
	jetstream.JetStream
	around func(func() error) error
}

func (w watchedStream) PublishMsg(ctx context.Context, msg *nats.Msg, opts ...jetstream.PublishOpt) (ack *jetstream.PubAck, _ error) {
	err := w.around(func() (err error) {
		ack, err = w.JetStream.PublishMsg(ctx, msg, opts...)
		return err
	})
	return ack, err
}

// sandbox is a providers.Volume over two real folders.
type sandbox struct {
	providers.Volume
	t          testing.TB
	dir        string
	generation int
	// filesRead and filesWritten count the contents that have passed.
	filesRead, filesWritten atomic.Int64
	// beforeRead, if set, runs at the start of each ReadFiles, and restate may change how each file is described.
	beforeRead func(atOnce bool)
	restate    func(*providers.File)
}

func newSandbox(t testing.TB) *sandbox {
	s := &sandbox{t: t, dir: t.TempDir(), generation: 1, restate: func(*providers.File) {}}
	t.Cleanup(s.unlock)
	testkit.Must(t, errors.Join(os.Mkdir(s.path("workspace"), 0o755), os.Mkdir(s.path("home"), 0o700)))
	return s
}

func (s *sandbox) files() Files {
	return Files{Volume: s, Instance: providers.Instance{SandboxID: s.dir, Generation: s.generation}}
}

func (s *sandbox) path(name string) string { return filepath.Join(s.dir, name) }

func (s *sandbox) ScanFiles(ctx context.Context, _ providers.Instance) iter.Seq2[providers.File, error] {
	return func(yield func(providers.File, error) bool) {
		for file, err := range (volume.Volume{Dir: s.dir}).Scan(ctx) {
			if s.restate(&file); !yield(file, err) {
				return
			}
		}
	}
}

func (s *sandbox) ReadFiles(
	ctx context.Context, _ providers.Instance, paths []string, atOnce bool, each func(providers.File, io.Reader) error,
) error {
	if s.beforeRead != nil {
		s.beforeRead(atOnce)
	}
	read := volume.Volume{Dir: s.dir}.Read
	if atOnce {
		read = volume.Volume{Dir: s.dir}.ReadAtOnce
	}
	return read(ctx, paths, func(file providers.File, data io.Reader) error {
		s.filesRead.Add(1)
		s.restate(&file)
		return each(file, data)
	})
}

func (s *sandbox) ChangeFiles(ctx context.Context, _ providers.Instance, changes iter.Seq2[providers.FileChange, error]) error {
	return volume.Volume{Dir: s.dir}.Change(ctx, func(yield func(providers.FileChange, error) bool) {
		for change, err := range changes {
			if change.Content != nil {
				s.filesWritten.Add(1)
			}
			if !yield(change, err) {
				return
			}
		}
	})
}

func (s *sandbox) write(name, content string) {
	s.t.Helper()
	testkit.Must(s.t, os.MkdirAll(filepath.Dir(s.path(name)), 0o755))
	testkit.Must(s.t, os.WriteFile(s.path(name), []byte(content), 0o644))
}

// unlock lets a user other than root delete the folders.
func (s *sandbox) unlock() {
	_ = filepath.WalkDir(s.dir, func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
}

// describe returns all that a snapshot must keep about each path. It uses none of the code under test.
func (s *sandbox) describe() map[string]string {
	s.t.Helper()
	described, firstNames := map[string]string{}, map[uint64]string{}
	for _, top := range []string{"workspace", "home"} {
		testkit.Must(s.t, filepath.Walk(s.path(top), func(path string, info fs.FileInfo, err error) error {
			if err != nil {
				return err
			}
			name, text := strings.TrimPrefix(path, s.dir+"/"), fmt.Sprint(info.Mode(), info.ModTime().UTC())
			var data []byte
			if info.Mode().IsRegular() {
				inode := info.Sys().(*syscall.Stat_t).Ino
				if firstNames[inode] == "" {
					firstNames[inode] = name
				}
				data, err = os.ReadFile(path)
				text += fmt.Sprintf(" %d bytes %.6x as %q", len(data), sha256.Sum256(data), firstNames[inode])
			}
			target, _ := os.Readlink(path)
			described[name] = text + target
			return err
		}))
	}
	return described
}

// noise returns bytes that do not compress.
func noise(seed, size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, seed))).Read(data)
	return string(data)
}

func mustBe(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func mustBeAtMost(t testing.TB, what string, got, limit int64) {
	t.Helper()
	if got > limit {
		t.Fatalf("%s: got %d, want at most %d", what, got, limit)
	}
}
