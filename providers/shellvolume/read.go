package shellvolume

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/shellcall"
)

const (
	// maxBatchFiles and maxBatchBytes bound what one command reads, and so what is staged on the sandbox's disk.
	maxBatchFiles = 4096
	maxBatchBytes = 32 << 20
	// unstagedBytes is so little that it fits in a reply, and can be read from a full disk.
	unstagedBytes = maxInlineOutput * 7 / 8
)

// source is a file that is to be read, and where its content is.
type source struct {
	file providers.File
	from place
	// inode is what the file at that place must have, or 0 for a staged copy.
	inode uint64
}

// reading is one call of ReadFiles.
type reading struct {
	sandbox
	each func(providers.File, io.Reader) error
}

// ReadFiles implements [providers.Volume]. A few small files take two commands.
func (v *Volume) ReadFiles(
	ctx context.Context, instance providers.Instance, paths []string, atOnce bool, each func(providers.File, io.Reader) error,
) error {
	box, err := v.open(ctx, instance)
	if err != nil {
		return err
	}
	r := reading{box, each}
	if atOnce {
		return r.readAtOnce(ctx, paths)
	}
	for names := range slices.Chunk(paths, maxBatchFiles) {
		sources, err := r.sourcesOf(names)
		if err == nil {
			sources, err = r.examine(ctx, sources, "look")
		}
		if err == nil {
			err = r.read(ctx, sources)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r reading) sourcesOf(names []string) (sources []source, _ error) {
	for _, name := range names {
		from, err := r.placeOf(name)
		if err != nil {
			return nil, err
		}
		if !r.isReserved(from) {
			sources = append(sources, source{file: providers.File{Path: name}, from: from})
		}
	}
	return sources, nil
}

func listOfSources(sources []source) []byte {
	places := make([]place, len(sources))
	for i, s := range sources {
		places[i] = s.from
	}
	return listOf(places...)
}

// examine runs a step that describes the sources, and returns those that are regular files with no link on the way to them.
// If the step describes a file twice, the first record has its mode from before it was made readable.
func (r reading) examine(ctx context.Context, sources []source, step string) (regular []source, _ error) {
	found := map[string]entry{}
	for _, s := range sources {
		for _, file := range append(s.from.folders(), s.from.path) {
			found[file] = entry{}
		}
	}
	for described, err := range r.describe(ctx, listOfSources(sources), step) {
		if err != nil {
			return nil, err
		}
		earlier, asked := found[described.Path]
		if earlier.Path != "" {
			described.Mode = earlier.Mode
		}
		if asked {
			found[described.Path] = described
		}
	}
	for _, s := range sources {
		file := found[s.from.path]
		throughLink := slices.ContainsFunc(s.from.folders(), func(folder string) bool { return !found[folder].Mode.IsDir() })
		if file.Path != "" && file.Mode.IsRegular() && !throughLink {
			regular = append(regular, source{file.named(s.file.Path), s.from, file.Inode})
		}
	}
	return regular, nil
}

// readAtOnce has the sandbox copy the files at one moment, and reads the copies.
func (r reading) readAtOnce(ctx context.Context, names []string) error {
	sources, err := r.sourcesOf(names)
	if err != nil {
		return err
	}
	copies := rand.Text()
	defer r.discard(ctx, copies)
	step := "copy_at_once " + copies + " " + r.volume.marker(r.instance.SandboxID)
	copyOf := map[place]place{}
	for i, s := range sources {
		step += " " + shellword.Quote(s.from.path)
		copyOf[s.from] = place{r.staging, fmt.Sprint(r.staging, "/", copies, "/", i+1)}
	}
	copied, err := r.examine(ctx, sources, step)
	if refused(err, "full") {
		return r.readIfStill(ctx, sources, err)
	}
	if err != nil {
		return err
	}
	for i, s := range copied {
		copied[i].from, copied[i].inode = copyOf[s.from], 0
	}
	return r.read(ctx, copied)
}

// readIfStill is for a disk that has no room for copies. It reads the files themselves, and returns full if they changed meanwhile.
func (r reading) readIfStill(ctx context.Context, sources []source, full error) error {
	before, err := r.examine(ctx, sources, "look")
	if err != nil {
		return err
	}
	if err := r.read(ctx, before); err != nil {
		return err
	}
	after, err := r.examine(ctx, sources, "look")
	if err == nil && !slices.Equal(before, after) {
		return full
	}
	return err
}

// read reads the sources in batches. A file that is larger than a batch is alone in its own.
func (r reading) read(ctx context.Context, sources []source) error {
	for len(sources) > 0 {
		count, size := 1, sources[0].file.Size
		for count < len(sources) && size+sources[count].file.Size <= maxBatchBytes {
			size += sources[count].file.Size
			count++
		}
		if err := r.readBatch(ctx, sources[:count]); err != nil {
			return err
		}
		sources = sources[count:]
	}
	return nil
}

// refused reports whether an error is the script's refusal of the given kind.
func refused(err error, kind string) bool {
	return err != nil && contract.CodeOf(err) == contract.CodeOf(shellcall.Refusal(kind))
}

// readBatch reads files as one archive. If the disk has no room for that, or tar has padded a file that shrank, it reads each half.
func (r reading) readBatch(ctx context.Context, batch []source) error {
	if batch[0].file.Size > maxBatchBytes {
		return r.readInParts(ctx, batch[0])
	}
	output, err := r.fetch(ctx, listOfSources(batch), "pack")
	switch {
	case err == nil:
		defer output.Close()
		return r.unpack(output, batch)
	case !refused(err, "full") && !refused(err, "changed"):
		return err
	case len(batch) == 1:
		return r.readInParts(ctx, batch[0])
	}
	if err := r.readBatch(ctx, batch[:len(batch)/2]); err != nil {
		return err
	}
	return r.readBatch(ctx, batch[len(batch)/2:])
}

func (r reading) unpack(output io.Reader, batch []source) error {
	files := make(map[string]providers.File, len(batch))
	for _, s := range batch {
		files[s.from.path] = s.file
	}
	archive := tar.NewReader(output)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, output) // The checksum is at the very end.
			return err
		}
		if err != nil && !errors.Is(err, tar.ErrInsecurePath) { // The paths are absolute, and only looked up.
			return err
		}
		file, asked := files[header.Name]
		if !asked || header.Typeflag != tar.TypeReg {
			continue
		}
		delete(files, header.Name)
		file.Size = header.Size // A file that was rewritten since it was examined must not be cut to its old size.
		if err := r.each(file, archive); err != nil {
			return err
		}
	}
}

func (r reading) readInParts(ctx context.Context, s source) error {
	parts := &parts{ctx: ctx, box: r.sandbox, source: s, partBytes: maxBatchBytes}
	defer parts.close()
	return r.each(s.file, parts)
}

// parts reads a large file, one command for each part. It ends early if the file has shrunk, and fails if it was replaced.
type parts struct {
	ctx       context.Context
	box       sandbox
	source    source
	partBytes int64
	// part is open from when it is fetched until it is read. It should end at the offset end.
	part        io.ReadCloser
	offset, end int64
}

func (p *parts) Read(into []byte) (int, error) {
	if p.part == nil {
		if p.offset < p.end || p.offset >= p.source.file.Size {
			return 0, io.EOF
		}
		if err := p.fetch(); err != nil {
			return 0, err
		}
	}
	count, err := p.part.Read(into)
	p.offset += int64(count)
	if errors.Is(err, io.EOF) {
		p.close()
		return count, nil
	}
	return count, err
}

func (p *parts) fetch() error {
	count := min(p.partBytes, p.source.file.Size-p.offset)
	step := shellcall.Step("part", p.source.from.path, p.source.inode, p.offset, count)
	part, err := p.box.fetch(p.ctx, listOf(p.source.from), step)
	if refused(err, "full") && p.partBytes > unstagedBytes {
		p.partBytes = unstagedBytes
		return p.fetch()
	}
	if err == nil {
		p.part, p.end = part, p.offset+count
	}
	return err
}

func (p *parts) close() {
	if p.part != nil {
		p.part.Close()
		p.part = nil
	}
}
