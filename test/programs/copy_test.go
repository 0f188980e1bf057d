//go:build integration || e2e

package programs

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// describeTree lists the mode, time and size of all that is at a path, and whether a large file has holes.
func describeTree(t *testing.T, top string) (lines []string) {
	t.Helper()
	testkit.Must(t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		line := fmt.Sprint(strings.TrimPrefix(path, top), " ", info.Mode(), " ", info.ModTime().UTC())
		if info.Mode().IsRegular() {
			line += fmt.Sprintf(" %d bytes, under a MiB stored: %t", info.Size(), info.Sys().(*syscall.Stat_t).Blocks < 2048)
		}
		lines = append(lines, line)
		return nil
	}))
	return lines
}

// beforeBridge returns the URL of a proxy, whose handler is given the means to pass a request on.
func (d *devMesh) beforeBridge(t *testing.T, handle func(http.ResponseWriter, *http.Request, http.Handler)) string {
	target, err := url.Parse(d.info.HTTPURL)
	testkit.Must(t, err)
	bridge := httputil.NewSingleHostReverseProxy(target)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handle(w, r, bridge) }))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func TestCopyIsFaithful(t *testing.T) {
	t.Parallel()
	d := startDev(t)
	id := d.printed(t, "env", "create", "--key", "demo")

	t.Run("modes, times and holes go there and back", func(t *testing.T) {
		source, back := filepath.Join(t.TempDir(), "private"), t.TempDir()
		sparse := writeFile(t, filepath.Join(source, "inner", "sparse"), []byte("start"))
		testkit.Must(t, os.Truncate(sparse, 8<<20))
		testkit.Must(t, os.Symlink("inner", filepath.Join(source, "link")))
		for i, path := range []string{sparse, filepath.Dir(sparse), source} {
			testkit.Must(t, os.Chmod(path, []fs.FileMode{0o640, 0o770, 0o700}[i]))
			testkit.Must(t, os.Chtimes(path, time.Time{}, time.Unix(1e9+int64(i), 123456789)))
		}
		for _, path := range []string{source, sparse} {
			name := filepath.Base(path)
			d.expect(t, 0, "cp", path, "demo:")
			d.expect(t, 0, "cp", "demo:"+name, back+"/")
			testkit.Equal(t, name, describeTree(t, filepath.Join(back, name)), describeTree(t, path))
		}
		d.Shell(t, id, "[ $(du -sk . | cut -f1) -lt 1024 ]")
	})

	t.Run("a folder that only receives files keeps its mode", func(t *testing.T) {
		here := t.TempDir()
		testkit.Must(t, os.Chmod(here, 0o751))
		d.Shell(t, id, "mkdir -m 700 from; mkdir -m 755 into")
		d.expect(t, 0, "cp", "demo:from", here)
		info, err := os.Stat(here)
		testkit.Must(t, err)
		testkit.Equal(t, "the mode here", info.Mode().Perm(), 0o751)
		d.expect(t, 0, "cp", here+"/.", "demo:into")
		testkit.Equal(t, "the mode there", d.Shell(t, id, "ls -ld into | cut -c-10"), "drwxr-xr-x\n")
	})

	t.Run("a folder's upload is retried", func(t *testing.T) {
		var puts atomic.Int32
		proxy := d.beforeBridge(t, func(w http.ResponseWriter, r *http.Request, bridge http.Handler) {
			if r.Method == http.MethodPut && puts.Add(1)%2 == 1 {
				_, _ = io.CopyN(io.Discard, r.Body, 1000)
				panic(http.ErrAbortHandler)
			}
			bridge.ServeHTTP(w, r)
		})
		source := filepath.Dir(writeFile(t, filepath.Join(t.TempDir(), "f"), bytes.Repeat([]byte("x"), 1<<20)))
		d.expect(t, 0, "--url", proxy, "--token", d.info.Token, "cp", source, "demo:retried")
		d.Shell(t, id, "[ $(wc -c < retried/f) -eq 1048576 ]")
		d.expect(t, 0, "--url", proxy, "--token", d.info.Token, "image", "import", source)
		testkit.Equal(t, "attempts", puts.Load(), 4)
	})

	d.Shell(t, id, "mkdir large; yes | head -c 24000000 > large/f")
	endings := map[string]syscall.Signal{"Ctrl-C": syscall.SIGINT, "a broken connection": 0}
	if runtime.GOOS == "linux" { // Elsewhere a draft has a name, which a killed process cannot remove.
		endings["kill -9"] = syscall.SIGKILL
	}
	for name, signal := range endings {
		t.Run("a download ended by "+name+" keeps the old file", func(t *testing.T) {
			sent, cut := make(chan struct{}), make(chan struct{})
			proxy := d.beforeBridge(t, func(w http.ResponseWriter, r *http.Request, bridge http.Handler) {
				// This is more than the sockets hold, so the command is in the middle of the file once it has been sent.
				bridge.ServeHTTP(&stallingReply{ResponseWriter: w, left: 20_000_000, stall: func() { close(sent); <-cut }}, r)
			})
			old := writeFile(t, filepath.Join(t.TempDir(), "f"), []byte("old"))
			before := describeTree(t, old)
			p := d.cli(t, "", "--url", proxy, "--token", d.info.Token, "cp", "demo:large", filepath.Dir(old))
			select {
			case <-sent:
			case <-p.ended:
			}
			if signal != 0 {
				p.signal(t, signal)
				p.wait(t)
			}
			close(cut)
			if signal == 0 {
				testkit.Equal(t, "exit status", p.awaitOutput(t, "unavailable: the download broke off").wait(t), 1)
			}
			testkit.Equal(t, "the file", describeTree(t, old), before)
			testkit.Equal(t, "the folder and its entries", len(describeTree(t, filepath.Dir(old))), 2)
		})
	}
}

// stallingReply breaks off after some bytes, once stall has returned.
type stallingReply struct {
	http.ResponseWriter
	left  int
	stall func()
}

func (s *stallingReply) Write(data []byte) (int, error) {
	s.left -= len(data)
	if s.left < 0 {
		s.stall()
		panic(http.ErrAbortHandler)
	}
	return s.ResponseWriter.Write(data)
}
