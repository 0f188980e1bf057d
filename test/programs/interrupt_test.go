//go:build integration || e2e

package programs

import (
	"archive/tar"
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// interrupt presses Ctrl-C once, and returns what the command said before it ended.
func (p *process) interrupt(t *testing.T) string {
	t.Helper()
	p.signal(t, syscall.SIGINT)
	testkit.Equal(t, "exit status", p.wait(t), 130)
	return p.stderr.String()
}

func TestOneCtrlCEndsACommandThatReads(t *testing.T) {
	t.Parallel()
	d := startDev(t)
	id := d.printed(t, "env", "create", "--key", "demo")
	// The input is more than a pipe holds, so a write of it returns once the command reads.
	// It is the start of a long archive, which no command can accept or refuse without reading on.
	var unfinished bytes.Buffer
	testkit.Must(t, tar.NewWriter(&unfinished).WriteHeader(&tar.Header{Name: "long", Size: 1 << 20}))
	unfinished.Write(make([]byte, 200_000))
	for _, line := range []string{
		"secret put NAME", "env write demo f", "env write demo f PIPE", "env create --input -", "profile put p", "heldout put h", "digest",
		"exact run demo --stdin - true", "cp - demo:f", "cp PIPE demo:f", "image import -",
	} {
		t.Run(line, func(t *testing.T) {
			pipe := filepath.Join(t.TempDir(), "pipe")
			testkit.Must(t, syscall.Mkfifo(pipe, 0o600))
			input, err := os.OpenFile(pipe, os.O_RDWR, 0)
			testkit.Must(t, err)
			defer input.Close()
			args := strings.Fields(strings.ReplaceAll(line, "PIPE", pipe))
			cmd := command(t, map[string]string{"AGENTMESH_DATA": d.dir}, "agentmesh", args...)
			stdin, err := os.Open(pipe)
			testkit.Must(t, err)
			defer stdin.Close()
			cmd.Stdin = stdin
			p := start(t, cmd)
			testkit.Must(t, input.SetWriteDeadline(time.Now().Add(testkit.Timeout)))
			_, err = input.Write(unfinished.Bytes())
			testkit.Must(t, err)
			if said := p.interrupt(t); !strings.Contains(said, "interrupted") {
				t.Errorf("it said %q", said)
			}
		})
	}
	testkit.Equal(t, "the workspace", d.Shell(t, id, "ls -A"), "")
}

func TestCtrlCSaysWhatGoesOn(t *testing.T) {
	t.Parallel()
	d := startDev(t)
	id := d.printed(t, "env", "create", "--key", "demo")
	d.expect(t, 0, "run", "demo", "true")
	d.expect(t, 0, "checkpoint", "create", "demo", "--key", "first")

	t.Run("env exec", func(t *testing.T) {
		p := d.cli(t, "", "env", "exec", "demo", "touch started; "+meshtest.Gate("finish"))
		d.Shell(t, id, meshtest.Gate("started"))
		if said := p.interrupt(t); !strings.Contains(said, "goes on") || !strings.Contains(said, id) {
			t.Errorf("it said %q", said)
		}
		d.Shell(t, id, "touch finish")
	})

	for kind, source := range map[string]string{"checkpoint": "demo", "fork": "first"} {
		t.Run(kind+" create", func(t *testing.T) {
			admitted := make(chan struct{})
			proxy := d.beforeBridge(t, func(w http.ResponseWriter, r *http.Request, bridge http.Handler) {
				if r.URL.Path != "/v1/"+kind+".create" {
					bridge.ServeHTTP(w, r)
					return
				}
				bridge.ServeHTTP(&stallingReply{ResponseWriter: w, stall: func() { close(admitted); <-r.Context().Done() }}, r)
			})
			p := d.cli(t, "", "--url", proxy, "--token", d.info.Token, kind, "create", source)
			select {
			case <-admitted:
			case <-p.ended:
			}
			said := p.interrupt(t)
			hint := regexp.MustCompile(`Find it: agentmesh (.*)`).FindStringSubmatch(said)
			if hint == nil {
				t.Fatalf("it said %q", said)
			}
			testkit.Eventually(t, "the hint finds it", func() bool {
				return d.cli(t, "", strings.Fields(strings.ReplaceAll(hint[1], "'", ""))...).wait(t) == 0
			})
		})
	}

	t.Run("output that nobody reads", func(t *testing.T) {
		d.Shell(t, id, "yes | head -c 400000 > large")
		reader, writer, err := os.Pipe()
		testkit.Must(t, err)
		defer reader.Close()
		cmd := command(t, map[string]string{"AGENTMESH_DATA": d.dir}, "agentmesh", "env", "read", "demo", "large")
		cmd.Stdout = writer
		p := start(t, cmd)
		writer.Close()
		_, err = io.ReadFull(reader, make([]byte, 1))
		testkit.Must(t, err)
		p.interrupt(t)
	})
}
