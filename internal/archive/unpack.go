package archive

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/wait"
)

// Options say how to unpack.
type Options struct {
	// MaxBytes, if set, bounds the content. An archive can be far smaller than that, by its sparse files.
	MaxBytes int64
	// Owner, if set, is given all that is made, as uid and gid.
	Owner int
	// SkipSpecial leaves out devices and pipes, which are otherwise refused.
	SkipSpecial bool
}

// Malformed classes the error of a tar reader: the archive's own fault is a refusal, and its source's stays as it is.
func Malformed(err error) error {
	if errors.Is(err, tar.ErrHeader) || errors.Is(err, tar.ErrFieldTooLong) || errors.Is(err, io.ErrUnexpectedEOF) {
		return contract.Errorf(contract.InvalidArgument, "the bytes are not a whole tar archive")
	}
	return err
}

// Name returns an entry's name as a clean relative path, or a refusal if it climbs out. As in tar, a leading slash is dropped.
func Name(entry string) (string, error) {
	name := path.Clean(strings.TrimLeft(entry, "/"))
	if !filepath.IsLocal(name) {
		return "", contract.Errorf(contract.InvalidArgument, "the archive's entry %.256q leads outside the folder", entry)
	}
	return name, nil
}

// Entries yields an archive's entries, each with its name made clean. An error is its last item.
func Entries(in *tar.Reader) iter.Seq2[*tar.Header, error] {
	return func(yield func(*tar.Header, error) bool) {
		for {
			header, err := in.Next()
			if errors.Is(err, io.EOF) {
				return
			}
			if err == nil && header.Typeflag == tar.TypeXGlobalHeader {
				continue
			}
			if err == nil {
				header.Name, err = Name(header.Name)
			}
			if err == nil && header.Typeflag == tar.TypeLink {
				header.Linkname, err = Name(header.Linkname)
			}
			if !yield(header, Malformed(err)) || err != nil {
				return
			}
		}
	}
}

// Unpack adds an archive to a folder, replacing what has the same name. No file gets a set-id bit.
func Unpack(r io.Reader, folder *os.Root, options Options) error {
	return UnpackEach(r, options, func(name string) (*os.Root, string) { return folder, name })
}

// UnpackEach is Unpack into several folders. place returns an entry's folder and its name in that.
func UnpackEach(r io.Reader, options Options, place func(name string) (*os.Root, string)) error {
	in, total := tar.NewReader(r), int64(0)
	var dirs []entry
	for header, err := range Entries(in) {
		if err != nil {
			return err
		}
		const entryCost = 512
		if total += entryCost + min(header.Size, math.MaxInt64/2); options.MaxBytes > 0 && total > options.MaxBytes {
			return contract.Errorf(contract.TooLarge, "unpacked, the archive is larger than the limit of %d MiB", options.MaxBytes>>20)
		}
		e := entry{Options: options, kind: header.Typeflag, link: header.Linkname, mode: fs.FileMode(header.Mode).Perm(), time: header.ModTime}
		if e.folder, e.name = place(header.Name); e.name == "." {
			continue
		}
		if e.kind == tar.TypeLink {
			_, e.link = place(e.link)
		}
		if err := e.make(in); err != nil {
			return e.explain(err)
		}
		if e.kind == tar.TypeDir {
			dirs = append(dirs, e)
		}
	}
	// Last and inside out, since a directory may be read-only, and filling it changes its time.
	slices.SortStableFunc(dirs, func(a, b entry) int { return strings.Compare(b.name, a.name) })
	for _, dir := range dirs {
		if info, err := dir.folder.Lstat(dir.name); err == nil && info.IsDir() {
			if err := dir.finish(); err != nil {
				return dir.explain(err)
			}
		}
	}
	return nil
}

type entry struct {
	Options
	folder     *os.Root
	kind       byte
	name, link string
	mode       fs.FileMode
	time       time.Time
}

func (e entry) explain(err error) error {
	_, ofPath := errors.AsType[*fs.PathError](err)
	if _, ofLink := errors.AsType[*os.LinkError](err); ofPath || ofLink {
		return refuse(e.name, err)
	}
	return Malformed(err)
}

func (e entry) make(content io.Reader) error {
	if e.kind == tar.TypeChar || e.kind == tar.TypeBlock || e.kind == tar.TypeFifo {
		if e.SkipSpecial {
			return nil
		}
		return contract.Errorf(contract.InvalidArgument, "the archive's entry %.256q is a device or a pipe; leave it out", e.name)
	}
	existing, err := e.folder.Lstat(e.name)
	if e.kind == tar.TypeLink {
		target, err := e.folder.Lstat(e.link)
		if err != nil || target.IsDir() {
			return contract.Errorf(contract.InvalidArgument, "the archive's entry %.256q is a hard link to %.256q, which is not a file in the folder", e.name, e.link)
		}
		if os.SameFile(existing, target) {
			return nil // This is how tar writes a file that it was given twice.
		}
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = e.makeDirs(path.Dir(e.name))
	case err != nil:
	case existing.IsDir() && e.kind == tar.TypeDir:
		return e.folder.Chmod(e.name, existing.Mode().Perm()|0o700)
	default:
		err = e.folder.Remove(e.name) // So that a link is replaced, and not followed.
	}
	if err != nil {
		return err
	}
	switch e.kind {
	case tar.TypeDir:
		return e.makeDirs(e.name)
	case tar.TypeLink:
		return e.folder.Link(e.link, e.name)
	case tar.TypeSymlink:
		return cmp.Or(e.folder.Symlink(e.link, e.name), e.own(e.name))
	}
	file, err := e.folder.OpenFile(e.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(struct{ io.Writer }{file}, content) // As itself, the file would take a reader's error for its own.
	return cmp.Or(err, file.Close(), e.own(e.name), e.finish())
}

func (e entry) makeDirs(dir string) error {
	if _, err := e.folder.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == "." {
		return err
	}
	return cmp.Or(e.makeDirs(path.Dir(dir)), e.folder.Mkdir(dir, 0o755), e.own(dir))
}

func (e entry) own(name string) error {
	if e.Owner == 0 {
		return nil
	}
	return e.folder.Lchown(name, e.Owner, e.Owner)
}

func (e entry) finish() error {
	return cmp.Or(e.folder.Chtimes(e.name, e.time, e.time), e.folder.Chmod(e.name, e.mode))
}

// Decompress returns a stream's content, whether it is plain, gzip or zstd.
func Decompress(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReader(r)
	switch magic, _ := buffered.Peek(4); {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b\x08")):
		return gzip.NewReader(buffered)
	case string(magic) == "\x28\xb5\x2f\xfd":
		const maxWindow = 128 << 20
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

// Pipe returns what write writes, as it does so. Close stops it, and waits for it.
func Pipe(write func(io.Writer) error) io.ReadCloser {
	reader, writer := io.Pipe()
	stop := wait.Go(context.Background(), func(context.Context) { writer.CloseWithError(write(writer)) })
	return pipe{reader, stop}
}

type pipe struct {
	*io.PipeReader
	stop func()
}

func (p pipe) Close() error {
	defer p.stop()
	return p.PipeReader.Close()
}
