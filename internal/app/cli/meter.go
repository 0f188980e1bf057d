package cli

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"sync/atomic"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
)

// meter counts the bytes of a transfer, for its progress bar.
type meter struct {
	done atomic.Int64
	// total is -1 if it is not known.
	total int64
}

// track shows a transfer's progress until something else is shown.
func (ui *stdio) track(label string, total int64) *meter {
	m := &meter{total: total}
	ui.progress.showWith(label, m.bar)
	return m
}

func (m *meter) Write(data []byte) (int, error) {
	m.done.Add(int64(len(data)))
	return len(data), nil
}

func (m *meter) bar() string {
	const width = 24
	done := m.done.Load()
	if m.total <= 0 {
		return size(done) + "  "
	}
	filled := int(min(done, m.total) * width / m.total)
	return fmt.Sprintf("%s%s %s of %s  ",
		strings.Repeat("█", filled), strings.Repeat("░", width-filled), size(min(done, m.total)), size(m.total))
}

// meteredFile is a file whose upload can be retried, and whose bar then starts again.
type meteredFile struct {
	*os.File
	meter *meter
}

func (f meteredFile) ReadAt(into []byte, offset int64) (int, error) {
	n, err := f.File.ReadAt(into, offset)
	f.meter.done.Store(offset + int64(n))
	return n, err
}

// trackFile returns an open file as the content of an upload.
func (ui *stdio) trackFile(label string, file *os.File, info fs.FileInfo) io.Reader {
	if !info.Mode().IsRegular() {
		return ui.trackStream(label, file)
	}
	return meteredFile{file, ui.track(label, info.Size())}
}

// trackStream returns a pipe or a terminal as the content of an upload.
func (ui *stdio) trackStream(label string, stream io.Reader) io.Reader {
	return io.TeeReader(ui.interruptible(stream), ui.track(label, -1))
}

// trackPacking returns what pack writes as the content of an upload. Each attempt packs again, and starts the bar again.
func (ui *stdio) trackPacking(label string, total int64, pack func(io.Writer) error) client.Opener {
	m := &meter{total: total}
	return func() (io.ReadCloser, error) {
		m.done.Store(0)
		ui.progress.showWith(label, m.bar)
		return archive.Pipe(func(w io.Writer) error { return pack(io.MultiWriter(w, m)) }), nil
	}
}

// archiveSize estimates the size of a folder's archive.
func archiveSize(ctx context.Context, dir string) (total int64) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(_ string, entry fs.DirEntry, err error) error { // Packing reports what cannot be read.
		const overhead = 1792 // An entry's headers, and on average its padding.
		total += overhead
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				total += info.Size()
			}
		}
		return ctx.Err()
	})
	return total
}

func size(bytes int64) string {
	for i, unit := range []string{"GiB", "MiB", "KiB"} {
		if scale := int64(1) << (30 - 10*i); bytes >= scale {
			return fmt.Sprintf("%.1f %s", float64(bytes)/float64(scale), unit)
		}
	}
	return fmt.Sprint(bytes, " B")
}
