package shellvolume

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
	"github.com/agentmesh/agentmesh/providers/internal/shellcall"
)

// ScanFiles implements [providers.Volume]. It takes one command, unless the list is long.
//
// It leaves out what the sandbox's user can never read, and the content of mounts. In the home it also leaves out
// the files of other users, which are the template's: they could not be put back, and a new sandbox has them anyway.
func (v *Volume) ScanFiles(ctx context.Context, instance providers.Instance) iter.Seq2[providers.File, error] {
	return func(yield func(providers.File, error) bool) {
		box, err := v.open(ctx, instance)
		if err == nil {
			err = box.scan(ctx, func(file providers.File) bool { return yield(file, nil) })
		}
		if err != nil {
			yield(providers.File{}, err)
		}
	}
}

var globCharacters = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

func (s sandbox) roots() []string { return slices.Compact([]string{s.home, s.workspace}) }

func (s sandbox) requireRoots() string {
	return shellcall.Step("require_root", s.home) + " && " + shellcall.Step("require_root", s.workspace)
}

func (s sandbox) scan(ctx context.Context, yield func(providers.File) bool) error {
	var walks []string
	for _, root := range s.roots() {
		arguments := []any{root, "-false"}
		for _, reserved := range s.reserved(root) {
			arguments = append(arguments, "-o", "-path", globCharacters.Replace(reserved))
		}
		walks = append(walks, shellcall.Step("walk", arguments...))
	}
	walkAll, rootsSeen := shellcall.Step("eval", strings.Join(walks, " && ")), 0
	for found, err := range s.describe(ctx, nil, s.requireRoots(), "forget_abandoned", walkAll) {
		if err != nil {
			return err
		}
		if err := checkLength(found.Path); err != nil {
			return err
		}
		file := found.named(s.nameOf(found.Path))
		if within(providers.HomeFolder, file.Path) && !file.Mode.IsDir() && s.uid != "0" && found.owner != s.uid {
			continue
		}
		if !strings.Contains(file.Path, "/") {
			rootsSeen++
		}
		if !yield(file) || (s.shared() && found.Path == s.home && !yield(found.named(providers.HomeFolder))) {
			return nil
		}
	}
	if rootsSeen < len(s.roots()) {
		return errors.New("the workspace or the home cannot be read")
	}
	return nil
}

// NameInHome implements [providers.HomeNamer].
func (v *Volume) NameInHome(ctx context.Context, instance providers.Instance, inHome string) (string, error) {
	box, err := v.open(ctx, instance)
	if err != nil {
		return "", err
	}
	return box.nameOf(path.Join(box.home, inHome)), nil
}

// maxListed bounds the memory that the list of one folder takes.
const maxListed = 250_000

// ListFiles implements [providers.Volume].
func (v *Volume) ListFiles(ctx context.Context, instance providers.Instance, folder string) (files []providers.File, _ error) {
	box, err := v.open(ctx, instance)
	if err != nil {
		return nil, err
	}
	leading := place{box.workspace, box.workspace}
	if inside := path.Join(box.workspace, folder); within(box.workspace, inside) {
		leading.path = inside
	}
	resolve := shellcall.Step("resolve", box.workspace, cmp.Or(folder, "."))
	for found, err := range box.describe(ctx, listOf(leading), box.requireRoots(), resolve, "list") {
		if err != nil {
			return nil, err
		}
		inWorkspace, ok := below(box.workspace, found.Path)
		if !ok {
			return nil, rest.OutsideWorkspace("path")
		}
		if len(files) == maxListed {
			return nil, contract.Errorf(contract.TooLarge,
				"the folder has more than %d entries; list it with env.exec", maxListed).WithField("path")
		}
		if !box.isReserved(place{box.workspace, found.Path}) {
			files = append(files, found.named(providers.WorkspaceFolder+inWorkspace))
		}
	}
	return files, nil
}

// listOf returns a payload that lists places, each after the folders that lead to it.
func listOf(places ...place) []byte {
	var list bytes.Buffer
	listed := map[string]bool{}
	for _, p := range places {
		for _, file := range append(p.folders(), p.path) {
			if !listed[file] {
				listed[file] = true
				list.WriteString(file + "\x00")
			}
		}
	}
	return compress(list.Bytes())
}

// entry is a file as the script describes it. Its Path is that in the sandbox.
type entry struct {
	providers.File
	owner string
}

func (e entry) named(name string) providers.File {
	e.Path = name
	return e.File
}

// describe runs steps, and yields the regular files, folders and links that the last of them describes.
func (s sandbox) describe(ctx context.Context, payload []byte, steps ...string) iter.Seq2[entry, error] {
	return func(yield func(entry, error) bool) {
		output, err := s.fetch(ctx, payload, steps...)
		if err != nil {
			yield(entry{}, err)
			return
		}
		defer output.Close()
		entries(output)(yield)
	}
}

// entries yields the records of a listing. Each has two fields that end in NUL: the facts with the path, and a link's target.
func entries(listing io.Reader) iter.Seq2[entry, error] {
	return func(yield func(entry, error) bool) {
		const maxFieldBytes = 64 << 10 // The sandbox is not trusted with the worker's memory.
		reader := bufio.NewReaderSize(listing, maxFieldBytes)
		for {
			facts, err := reader.ReadSlice(0)
			if errors.Is(err, io.EOF) && len(facts) == 0 {
				return
			}
			var found entry
			if err == nil {
				found, err = parseEntry(string(facts[:len(facts)-1]))
			}
			var target []byte
			if err == nil {
				target, err = reader.ReadSlice(0)
			}
			if err != nil {
				yield(entry{}, fmt.Errorf("read the sandbox's list of files: %w", unexpected(err)))
				return
			}
			found.Target = string(target[:len(target)-1])
			if found.Mode&fs.ModeIrregular == 0 && !yield(found, nil) {
				return
			}
		}
	}
}

// unexpected keeps an input that ends too early from passing for one that is complete.
func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

const stickyBit = 0o1000

func parseEntry(facts string) (entry, error) {
	fields := strings.SplitN(facts, " ", 9)
	if len(fields) < 9 || !path.IsAbs(fields[8]) || path.Clean(fields[8]) != fields[8] {
		return entry{}, fmt.Errorf("a record is damaged: %.64q", facts)
	}
	bits, badMode := strconv.ParseUint(fields[1], 8, 32)
	size, badSize := strconv.ParseUint(fields[2], 10, 63)
	modified, badModTime := parseTime(fields[3])
	changed, badChangeTime := parseTime(fields[4])
	inode, badInode := strconv.ParseUint(fields[5], 10, 64)
	links, badLinks := strconv.Atoi(fields[6])
	file := providers.File{
		Path: fields[8], Mode: fs.FileMode(bits).Perm(), ModTime: modified, ChangeTime: changed, Inode: inode, Links: links,
	}
	if bits&stickyBit != 0 {
		file.Mode |= fs.ModeSticky
	}
	switch fields[0] {
	case "f":
		file.Size = int64(size)
	case "d":
		file.Mode |= fs.ModeDir
	case "l":
		file.Mode |= fs.ModeSymlink
	default:
		file.Mode |= fs.ModeIrregular
	}
	return entry{file, fields[7]}, errors.Join(badMode, badSize, badModTime, badChangeTime, badInode, badLinks)
}

// parseTime reads a time as find prints it: whole seconds, which may be negative, and the fraction of a second after them.
func parseTime(text string) (time.Time, error) {
	whole, fraction, _ := strings.Cut(text, ".")
	seconds, badSeconds := strconv.ParseInt(whole, 10, 64)
	nanoseconds, badFraction := strconv.ParseInt((fraction + "000000000")[:9], 10, 64)
	return time.Unix(seconds, nanoseconds), errors.Join(badSeconds, badFraction)
}
