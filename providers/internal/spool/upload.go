package spool

import (
	"archive/tar"
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/providers/internal/shellcall"
)

//go:embed transfer.sh
var transferLibrary string

const (
	// maxPlanBytes bounds what an upload keeps in memory. It is enough for about a million entries.
	maxPlanBytes = 32 << 20
	// maxBatchNames bounds the arguments of one mv.
	maxBatchNames = 256
)

// UploadFile implements [providers.Transferrer].
func (s Spool) UploadFile(ctx context.Context, sandboxID string, upload contract.Upload, content io.Reader) error {
	to, err := s.examine(ctx, sandboxID, upload.Path)
	switch {
	case err != nil:
		return err
	case upload.Unpack && to.kind == "file":
		return contract.Errorf(contract.InvalidArgument, "path is a file; unpack an archive in a folder").WithField("path")
	case !upload.Unpack && (to.kind == "folder" || strings.HasSuffix(upload.Path, "/")):
		return shellcall.Refusal("irregular")
	}
	p, root := &plan{staging: s.newStaging(sandboxID), folders: map[string]string{}}, to.path
	defer p.discard(ctx)
	if upload.Unpack {
		err = p.addArchive(ctx, tar.NewReader(content))
	} else {
		root = path.Dir(to.path)
		err = p.addLarge(ctx, path.Base(to.path), modeFor(upload, to), upload.ModTime, content)
	}
	if err != nil {
		return err
	}
	_, err = p.run(ctx, p.script(root))
	return err
}

func modeFor(upload contract.Upload, existing target) int64 {
	switch {
	case upload.Mode != nil:
		return int64(*upload.Mode)
	case existing.kind == "file":
		return int64(existing.mode & 0o777)
	}
	return 0o644
}

// plan stages an upload's content, and gathers the steps of transfer.sh that will put it in place.
// The sandbox's tar never sees the caller's own paths, so it cannot be led through a link.
type plan struct {
	staging
	steps strings.Builder
	// folders has the last step for each of the archive's folders, and folderBytes their size.
	folders     map[string]string
	folderBytes int
	// count numbers the large files and the batches.
	count int

	// small holds the small files. The batch is its latest entries, which are all for one folder.
	small       *tar.Writer
	batchFolder string
	batch       []any
}

func (p *plan) add(function string, arguments ...any) {
	p.steps.WriteString(shellcall.Step(function, arguments...) + "\n")
}

func (p *plan) script(root string) string {
	_, ownsRoot := p.folders["."]
	lines := []string{transferLibrary, shellcall.Step("begin", p.name, root, ownsRoot)}
	if p.small != nil {
		lines = append(lines, "extract")
	}
	lines = append(lines, p.steps.String(), "end")
	// A folder comes after what is in it, since its own mode may forbid entering it.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(p.folders))) {
		if name != "." {
			lines = append(lines, p.folders[name])
		}
	}
	return strings.Join(append(lines, p.folders["."]), "\n")
}

func (p *plan) addArchive(ctx context.Context, in *tar.Reader) error {
	staged := p.create(ctx, "small.tar")
	p.small = tar.NewWriter(staged)
	var total int64
	for header, err := range archive.Entries(in) {
		if err != nil {
			return err
		}
		// An archive can be far smaller than its content, by its sparse files.
		total += min(header.Size, contract.MaxTransferBytes+1)
		if total > contract.MaxTransferBytes || p.steps.Len()+p.folderBytes > maxPlanBytes {
			const message = "unpacked, the archive is larger than %d MiB or has too many entries; send it in parts"
			return contract.Errorf(contract.TooLarge, message, contract.MaxTransferBytes>>20)
		}
		if err := p.addEntry(ctx, header, in); err != nil {
			return archive.Malformed(err)
		}
	}
	p.endBatch()
	if err := p.small.Close(); err != nil {
		return err
	}
	return staged.Flush()
}

func (p *plan) addEntry(ctx context.Context, header *tar.Header, content io.Reader) error {
	folder, name, mode := path.Dir(header.Name), path.Base(header.Name), header.Mode&0o777
	switch {
	case archive.IsSpecial(header):
		return archive.RefuseSpecial(header.Name)
	case header.Typeflag == tar.TypeDir:
		p.endBatch()
		if name != "." {
			p.add("folder", folder, name)
		}
		p.folders[header.Name] = shellcall.Step("finish", folder, name, octal(mode), stamp(header.ModTime))
		p.folderBytes += len(header.Name) + len(p.folders[header.Name])
	case name == ".":
	case header.Typeflag == tar.TypeLink:
		p.endBatch()
		p.add("hard_link", folder, name, path.Dir(header.Linkname), path.Base(header.Linkname))
	case header.Typeflag == tar.TypeSymlink:
		link := &tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: header.Linkname, ModTime: header.ModTime}
		return p.addSmall(folder, link, nil)
	case header.Size >= pieceBytes:
		return p.addLarge(ctx, header.Name, mode, header.ModTime, content)
	default:
		data, err := io.ReadAll(content)
		if err != nil {
			return err
		}
		if hasHole(data) {
			return p.addLarge(ctx, header.Name, mode, header.ModTime, bytes.NewReader(data))
		}
		file := &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode, Size: header.Size, ModTime: header.ModTime}
		return p.addSmall(folder, file, data)
	}
	return nil
}

// hasHole reports whether a file has a run of zeros that is worth a call of its own, since tar would fill it in.
func hasHole(data []byte) bool {
	const holeBytes = 64 << 10
	for block := range slices.Chunk(data, holeBytes) {
		if len(block) == holeBytes && allZero(block) {
			return true
		}
	}
	return false
}

func allZero(data []byte) bool { return len(bytes.TrimLeft(data, "\x00")) == 0 }

// addLarge stages a file by itself, which keeps its holes.
func (p *plan) addLarge(ctx context.Context, name string, mode int64, modified time.Time, content io.Reader) error {
	p.endBatch()
	p.count++
	staged := p.create(ctx, fmt.Sprint(p.count))
	if _, err := io.Copy(staged, content); err != nil {
		return err
	}
	p.add("put", path.Dir(name), path.Base(name), staged.name, octal(mode), stamp(modified))
	return staged.Flush()
}

// addSmall adds an entry, whose header has only its last name, to the batch for its folder.
func (p *plan) addSmall(folder string, header *tar.Header, data []byte) error {
	if folder != p.batchFolder || len(p.batch) == maxBatchNames || slices.Contains(p.batch, any(header.Name)) {
		p.endBatch()
	}
	if len(p.batch) == 0 {
		p.count++
	}
	p.batchFolder = folder
	p.batch = append(p.batch, header.Name)
	header.Name = fmt.Sprint(p.count, "/", header.Name)
	header.Format = tar.FormatPAX // PAX keeps times below a second.
	if err := p.small.WriteHeader(header); err != nil {
		return err
	}
	_, err := p.small.Write(data)
	return err
}

func (p *plan) endBatch() {
	if len(p.batch) > 0 {
		p.add("place", append([]any{p.batchFolder, p.count}, p.batch...)...)
	}
	p.batch = nil
}

func octal(mode int64) string { return fmt.Sprintf("%o", mode) }

// stamp returns a time as touch takes it, or "" if there is none to set.
func stamp(t time.Time) string {
	t = contract.FileTime(t)
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339Nano)
}
