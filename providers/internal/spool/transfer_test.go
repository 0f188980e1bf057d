package spool_test

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/archive"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

var longAgo = time.Unix(1e9, 5e8).UTC()

// large is more than one call carries.
const large = 5 << 20

type entry struct {
	tar.Header
	content string
}

func file(name, content string) entry {
	return entry{tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o4640, Size: int64(len(content))}, content}
}

func folder(name string, mode int64) entry {
	return entry{Header: tar.Header{Name: name + "/", Typeflag: tar.TypeDir, Mode: mode}}
}

func link(kind byte, name, target string) entry {
	return entry{Header: tar.Header{Name: name, Typeflag: kind, Linkname: target}}
}

func tarball(t *testing.T, entries ...entry) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		e.ModTime, e.Format = longAgo, tar.FormatPAX
		testkit.Must(t, w.WriteHeader(&e.Header))
		_, err := io.WriteString(w, e.content)
		testkit.Must(t, err)
	}
	testkit.Must(t, w.Close())
	return out.Bytes()
}

func (b box) unpack(path string, content []byte) error {
	return b.UploadFile(b.ctx, b.id, contract.Upload{Path: path, Unpack: true}, bytes.NewReader(content))
}

// leftovers lists what transfers have left behind.
func (b box) leftovers() string {
	return b.exec(`find ~ -name '.agentmesh-*' -o -name 'transfer-*'`).Stdout
}

// withFullDisk makes the named programs write to a device that is always full.
func withFullDisk(t *testing.T, scripts map[string]string) func(standin.Service) {
	dir := t.TempDir()
	for name, script := range scripts {
		testkit.WriteProgram(t, filepath.Join(dir, name), []byte("#!/bin/sh\nPATH=/usr/bin:/bin\n"+script+"\n"))
	}
	return func(service standin.Service) { service.Path = []string{dir} }
}

func TestFolderUploadThatFailsLeavesEachFileWhole(t *testing.T) {
	b := newBox(t)
	b.exec("mkdir -p d/taken/below; echo old > d/a; echo old > d/f")
	for _, size := range []int{10_000, large} {
		whole := tarball(t, file("a", "new\n"), file("f", strings.Repeat("x", size)))
		testkit.Refused(t, b.unpack("d", whole[:len(whole)-5000]), contract.InvalidArgument)
		testkit.Equal(t, "the files after an archive that breaks off", b.exec("head -c 9 d/a d/f -q").Stdout, "old\nold\n")
	}
	testkit.Refused(t, b.unpack("d", tarball(t, file("taken", "new"))), contract.FailedPrecondition)
	testkit.Equal(t, "leftovers", b.leftovers(), "")
}

func TestFolderUploadInterruptedAtAnyCallLeavesEachFileWhole(t *testing.T) {
	var service standin.Service
	b := newBox(t, func(s standin.Service) { service = s })
	content := tarball(t, file("small", "new\n"), file("large", "new\n"+strings.Repeat("x", large/2)))
	for calls, finished := int64(1), false; !finished; calls++ {
		dir := fmt.Sprint("d", calls)
		b.exec("mkdir " + dir + "; cd " + dir + "; echo old | tee small > large")
		ctx, interrupt := context.WithCancel(b.ctx)
		var seen atomic.Int64
		service.Set(func(traps *standin.Traps) {
			traps.OnCommand = func(string) {
				if seen.Add(1) == calls {
					interrupt()
				}
			}
		})
		finished = b.UploadFile(ctx, b.id, contract.Upload{Path: dir, Unpack: true}, bytes.NewReader(content)) == nil
		interrupt()
		for name, size := range map[string]int{"small": 4, "large": 4 + large/2} {
			got, err := os.ReadFile(filepath.Join(service.Made()[0].Home, "workspace", dir, name))
			isNew := bytes.HasPrefix(got, []byte("new\n")) && len(got) == size
			if err != nil || (!isNew && (finished || string(got) != "old\n")) {
				t.Errorf("after an interruption at call %d, %s has %d bytes: %v", calls, name, len(got), err)
			}
		}
	}
}

func TestFullDiskLeavesTheOldFile(t *testing.T) {
	b := newBox(t, withFullDisk(t, map[string]string{
		"tar": `(ulimit -f 8; tar "$@"); echo x | cat >/dev/full`, // It writes 4 KiB of a file first.
		"dd":  `case "$*" in *.tar*) exec dd "$@" ;; *) exec dd of=/dev/full ;; esac`,
	}))
	b.exec("echo old > f")
	content := strings.Repeat("x", 10_000)
	for what, err := range map[string]error{
		"a folder": b.unpack(".", tarball(t, file("f", content))),
		"a file":   b.UploadFile(b.ctx, b.id, contract.Upload{Path: "f"}, strings.NewReader(content)),
		"a write":  b.WriteFile(b.ctx, b.id, "f", []byte(content)),
	} {
		testkit.Equal(t, "the code for "+what, contract.CodeOf(err), contract.ResourceExhausted)
	}
	testkit.Equal(t, "the file", b.exec("head -c 9 f").Stdout, "old\n")
	testkit.Equal(t, "leftovers", b.leftovers(), "")
}

func TestUploadKeepsModesTimesLinksAndHoles(t *testing.T) {
	b := newBox(t)
	sparse := "a" + strings.Repeat("\x00", 2*large)
	content := tarball(t,
		folder(".", 0o700), folder("locked", 0o500), file("locked/-f", "x"), file("locked/-f", "yz"), file("implied/sparse", sparse),
		link(tar.TypeLink, "hard", "locked/-f"), link(tar.TypeSymlink, "soft", "/nowhere"), file("$(a) '\n", ""))
	for range 2 { // The second copy replaces the first.
		testkit.Must(t, b.unpack("d", content))
	}
	upload := contract.Upload{Path: "d/single", Mode: new(0o600), ModTime: longAgo}
	testkit.Must(t, b.UploadFile(b.ctx, b.id, upload, strings.NewReader(sparse)))
	testkit.Must(t, b.unpack("d", tarball(t, folder(".", 0o700))))

	want := ""
	for _, line := range []string{". 700", "locked 500", "locked/-f 640", "implied/sparse 640", "soft 777", "single 600"} {
		want += line + " 1000000000.5\n"
	}
	testkit.Equal(t, "modes and times", b.exec("cd d; stat -c '%n %a %.1Y' . locked locked/-f implied/sparse soft single").Stdout, want)
	testkit.Equal(t, "links", b.exec("cd d; cat hard; stat -c ' %h' hard; readlink soft; ls \\$*").Stdout, "yz 2\n/nowhere\n$(a) '\n\n")
	sizes := b.exec("cd d; for f in implied/sparse single; do head -c 1 $f; stat -c %s $f; [ $(stat -c %b $f) -lt 256 ] || echo full; done")
	testkit.Equal(t, "sparse files", sizes.Stdout, strings.Repeat(fmt.Sprint("a", len(sparse), "\n"), 2))

	before := b.exec("stat -c %a .").Stdout
	testkit.Must(t, b.unpack(".", tarball(t, folder(".", 0o511))))
	testkit.Equal(t, "the workspace's mode", b.exec("chmod -R u+w d; stat -c %a .").Stdout, before)
}

func TestArchiveCannotLeadOutsideItsFolder(t *testing.T) {
	b := newBox(t)
	b.exec("mkdir -p box/in; echo kept > box/neighbour; ln -s .. box/in/existing; ln -s ../absent box/in/dangling")
	const outside = "stat -c '%n %a %h %.9Y' box/neighbour box; ls box; cat box/neighbour"
	before := b.exec(outside).Stdout
	for name, entries := range map[string][]entry{
		"a name that climbs":              {file("a/../../neighbour", "x")},
		"a file through an existing link": {file("existing/neighbour", "x")},
		"a large file through one":        {file("existing/neighbour", strings.Repeat("x", large))},
		"a folder through one":            {folder("existing/new", 0o700)},
		"a file through a dangling link":  {file("dangling/new", "x")},
		"a file through a new link":       {link(tar.TypeSymlink, "up", ".."), file("up/neighbour", "x")},
		"a hard link through a link":      {link(tar.TypeLink, "l", "existing/neighbour")},
		"a hard link to nothing":          {link(tar.TypeLink, "l", "absent")},
		"a pipe":                          {link(tar.TypeFifo, "p", "")},
	} {
		testkit.Equal(t, name, contract.CodeOf(b.unpack("box/in", tarball(t, entries...))), contract.InvalidArgument)
	}
	replacing := tarball(t, link(tar.TypeSymlink, "f", "../neighbour"), file("f", "x"), folder("existing", 0o500))
	testkit.Must(t, b.unpack("box/in", replacing))
	testkit.Equal(t, "what is outside", b.exec(outside).Stdout, before)
}

func TestDownloadKeepsModesAndTimesAndLeavesOutPipes(t *testing.T) {
	b := newBox(t)
	b.exec("mkdir -m 700 d; echo x > d/f; truncate -s 3M d/f; chmod 640 d/f; mkfifo d/pipe; touch -d @1000000000.5 d/f d")
	info, content, err := b.DownloadFile(b.ctx, b.id, "d/f")
	testkit.Must(t, err)
	testkit.Must(t, content.Close())
	testkit.Equal(t, "a file", info, contract.FileInfo{Mode: 0o640, Bytes: 3 << 20, ModTime: longAgo})

	info, content, err = b.DownloadFile(b.ctx, b.id, "d")
	testkit.Must(t, err)
	testkit.Equal(t, "a folder", info, contract.FileInfo{Folder: true, Mode: 0o700, Bytes: -1, ModTime: longAgo})
	var entries []string
	for header, err := range archive.Entries(tar.NewReader(content)) {
		testkit.Must(t, err)
		entries = append(entries, fmt.Sprintf("%s %o %d %v", header.Name, header.Mode, header.Size, header.ModTime.Equal(longAgo)))
	}
	testkit.Must(t, content.Close())
	testkit.Equal(t, "entries", entries, []string{"f 640 3145728 true"})
	testkit.Equal(t, "leftovers", b.leftovers(), "")
}

func TestDownloadNeverMixesTwoFiles(t *testing.T) {
	b := newBox(t)
	b.exec("truncate -s 7M f")
	_, content, err := b.DownloadFile(b.ctx, b.id, "f")
	testkit.Must(t, err)
	defer content.Close()
	_, err = content.Read(make([]byte, 1))
	testkit.Must(t, err)
	b.exec("yes | head -c 7M > new; mv new f")
	_, err = io.Copy(io.Discard, content)
	testkit.Refused(t, err, contract.FailedPrecondition)
}

func TestTransferRemovesWhatADeadWorkerStaged(t *testing.T) {
	b := newBox(t)
	b.exec("cd ~/.local/state/agentmesh; mkdir transfer-old transfer-recent; touch -d '3 hours ago' transfer-old")
	testkit.Must(t, b.UploadFile(b.ctx, b.id, contract.Upload{Path: "f"}, strings.NewReader("")))
	testkit.Equal(t, "leftovers", filepath.Base(b.leftovers()), "transfer-recent\n")
}
