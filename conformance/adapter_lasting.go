package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/providers"
)

// adapterStop checks what the worker relies on to tell a stopped sandbox from a lost one.
func (s adapterChecks) adapterStop(ctx context.Context) error {
	if s.Adapter != nil && !s.claims.Capabilities.Stops() {
		return skip("the provider does not stop sandboxes in place")
	}
	spec, id, err := s.sandbox(ctx, true)
	if err != nil {
		return err
	}
	stopper := s.Adapter.(providers.Stopper)
	for range 2 {
		if err := eventually(ctx, func() error { return stopper.Stop(ctx, instanceOf(id, spec)) }); err != nil {
			return err
		}
	}
	if executor, executes := s.Adapter.(providers.Executor); executes {
		if _, err := executor.Exec(ctx, id, providers.Command{Script: "true"}); !errors.Is(err, providers.ErrNotFound) {
			return fmt.Errorf("a command in a stopped sandbox gave %v, not ErrNotFound", err) //nolint:errorlint // err may be nil.
		}
	}
	if err := s.expectState(ctx, id, providers.Stopped); err != nil {
		return err
	}
	spec.Generation++
	for range 2 {
		if err := eventually(ctx, func() error { return stopper.Wake(ctx, id, spec) }); err != nil {
			return err
		}
	}
	if err := eventually(ctx, func() error { return s.Adapter.Probe(ctx, id) }); err != nil {
		return err
	}
	return s.expectState(ctx, id, providers.Running)
}

func instanceOf(id string, spec providers.Spec) providers.Instance {
	return providers.Instance{SandboxID: id, Generation: spec.Generation}
}

// awkwardFiles are what a volume is most likely to get wrong. The name with the byte 0xff is not UTF-8.
func awkwardFiles() []providers.File {
	at := time.Unix(1_700_000_000, 123_456_789)
	return []providers.File{
		{Path: "workspace/locked", Mode: fs.ModeDir, ModTime: at},
		{Path: "workspace/locked/-it's \"$a\"\n\xff", Size: int64(len(awkwardContent)), ModTime: at},
		{Path: "workspace/locked/link", Mode: fs.ModeSymlink | 0o777, Target: "/no/such/file", ModTime: at},
	}
}

const awkwardContent = "a\x00\xff\r\n"

// writing yields the changes that write files, and then an error if there is one.
func writing(files []providers.File, last error) iter.Seq2[providers.FileChange, error] {
	return func(yield func(providers.FileChange, error) bool) {
		for _, file := range files {
			change := providers.FileChange{File: file}
			if file.Mode.IsRegular() {
				change.Content = strings.NewReader(awkwardContent)
			}
			if !yield(change, nil) {
				return
			}
		}
		if last != nil {
			yield(providers.FileChange{}, last)
		}
	}
}

// describeAwkward says what must come back of each of those files that is among the given ones.
func describeAwkward(files iter.Seq[providers.File]) (described []string) {
	for file := range files {
		if strings.HasPrefix(file.Path, "workspace/locked") {
			described = append(described, fmt.Sprintf("%q %v %d %s", file.Path, file.Mode, file.ModTime.UnixNano(), file.Target))
		}
	}
	return slices.Sorted(slices.Values(described))
}

func scan(ctx context.Context, volume providers.Volume, instance providers.Instance) (map[string]providers.File, error) {
	files := map[string]providers.File{}
	for file, err := range volume.ScanFiles(ctx, instance) {
		if err != nil {
			return nil, err
		}
		files[file.Path] = file
	}
	return files, nil
}

func (s adapterChecks) adapterVolume(ctx context.Context) error {
	if s.Adapter != nil && !s.claims.Capabilities.HasSnapshots() {
		return skip("the provider has no snapshots")
	}
	spec, id, err := s.sandbox(ctx, false)
	if err != nil {
		return err
	}
	volume, instance, files := s.Adapter.(providers.Volume), instanceOf(id, spec), awkwardFiles()
	damaged := errors.New("a chunk is damaged")
	failed := volume.ChangeFiles(ctx, instance, writing(files, damaged))
	scanned, err := scan(ctx, volume, instance)
	if err != nil {
		return err
	}
	if left := describeAwkward(maps.Values(scanned)); !errors.Is(failed, damaged) || len(left) > 0 {
		return fmt.Errorf("changes that ended in an error gave %v, and left %s", failed, left) //nolint:errorlint // It may be nil.
	}
	if err := volume.ChangeFiles(ctx, instance, writing(files, nil)); err != nil {
		return err
	}
	if scanned, err = scan(ctx, volume, instance); err != nil {
		return err
	}
	var content []byte
	paths := []string{files[0].Path, files[1].Path, files[2].Path, "workspace/missing"}
	err = volume.ReadFiles(ctx, instance, paths, true, func(_ providers.File, r io.Reader) error {
		data, err := io.ReadAll(r)
		content = append(content, data...)
		return err
	})
	got, want := describeAwkward(maps.Values(scanned)), describeAwkward(slices.Values(files))
	return errors.Join(err,
		expect(scanned[providers.WorkspaceFolder].Mode.IsDir() && scanned[providers.HomeFolder].Mode.IsDir(),
			"a scan lacks the two folders"),
		expect(slices.Equal(got, want), "files came back as %s, not as %s", got, want),
		expect(string(content) == awkwardContent, "a file's content came back as %q", content),
	)
}
