package supervisor

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const (
	// readerPatience is how long a terminal waits for a connection that has stopped reading.
	readerPatience = 10 * time.Second
	// frameCost is what a frame counts for in the history, besides its data.
	frameCost      = 64
	maxConnections = 64
)

// terminal is a shell on a pseudo-terminal, and its recent frames.
type terminal struct {
	watched
	process *process
	master  *os.File
	input   *input
	// openedBy is the connection id of the attach that opened it.
	openedBy    string
	ref         contract.Terminal
	frames      []contract.TerminalFrame
	kept        int
	latest      int64
	connections map[string]*connection
}

type connection struct {
	status contract.TerminalStatus
	// start is where its reading begins, and read is how far it is known to have got.
	start, read int64
	// written is the seq of its last input.
	written  int64
	seenAt   time.Time
	detached bool
}

func (s *server) openTerminal(request contract.AttachRequest) (*terminal, error) {
	dir, err := s.directory(request.Cwd)
	if err != nil {
		return nil, err
	}
	master, slave, err := openPTY()
	if err != nil {
		return nil, contract.Errorf(contract.ProviderFailed, "the sandbox could not open a terminal: %v", err)
	}
	defer slave.Close()
	shell := "/bin/sh"
	if _, err := os.Stat("/bin/bash"); err == nil && request.Command == "" {
		shell = "/bin/bash"
	}
	now := time.Now().UTC()
	t := &terminal{master: master, process: s.newProcess(), openedBy: request.ConnectionID, connections: map[string]*connection{}, ref: contract.Terminal{
		TerminalSessionID: "term_" + strings.ToLower(rand.Text()[:16]), ParentExecutionID: cmp.Or(request.ParentExecutionID, request.EnvironmentID),
		Name: filepath.Base(shell), Shell: shell, Command: request.Command, Cwd: dir, Cols: cmp.Or(request.Cols, 80), Rows: cmp.Or(request.Rows, 24),
		CreatedAt: now, LastActivityAt: now, IsRunning: true,
	}}
	program := program{path: shell, args: []string{t.ref.Name}, dir: dir, env: maps.Clone(s.Env), terminal: true}
	if program.env["TERM"] = "xterm-256color"; request.Command != "" {
		program.args = append(program.args, "-c", "--", request.Command)
	}
	var exited <-chan syscall.WaitStatus
	if err = t.setSize(); err == nil {
		t.process.pid, exited, err = s.children.start(program, t.process.lineage, slave, slave, slave)
	}
	if err != nil {
		master.Close()
		return nil, contract.Errorf(contract.ProviderFailed, "the sandbox could not start the shell: %v", err)
	}
	t.input = newInput(master)
	t.add(contract.TerminalFrame{Type: contract.FrameReady, Cols: t.ref.Cols, Rows: t.ref.Rows})
	go t.attend(exited)
	return t, nil
}

// openPTY returns a master whose reads have deadlines, which the library's blocking one lacks.
func openPTY() (master, slave *os.File, _ error) {
	blocking, slave, err := pty.Open()
	if err != nil {
		return nil, nil, err
	}
	defer blocking.Close()
	fd, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		slave.Close()
		return nil, nil, err
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		unix.Close(fd)
		slave.Close()
		return nil, nil, err
	}
	return os.NewFile(uintptr(fd), "terminal"), slave, nil
}

func (t *terminal) setSize() (err error) {
	raw, rawErr := t.master.SyscallConn()
	if rawErr != nil {
		return rawErr
	}
	size := &unix.Winsize{Col: uint16(t.ref.Cols), Row: uint16(t.ref.Rows)}
	if rawErr := raw.Control(func(fd uintptr) { err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, size) }); rawErr != nil {
		return rawErr
	}
	return err
}

// attend turns the terminal's output, and then its exit, into frames.
func (t *terminal) attend(exited <-chan syscall.WaitStatus) {
	var copying sync.WaitGroup
	var ended atomic.Bool
	copying.Go(func() { t.copy(&ended) })
	status := <-exited
	ended.Store(true)
	_ = t.master.SetReadDeadline(time.Now().Add(lingerTime)) // Something left in the background may keep it open.
	copying.Wait()
	t.Lock()
	defer t.Unlock()
	t.input.abandon()
	code, signal := decodeStatus(status)
	t.ref.IsRunning, t.ref.ExitCode, t.ref.ExitSignal = false, &code, signal
	t.add(contract.TerminalFrame{Type: contract.FrameExit, ExitCode: &code, ExitSignal: signal})
}

func (t *terminal) copy(ended *atomic.Bool) {
	buffer := make([]byte, maxFrameData)
	for held, afterExit := 0, 0; afterExit < maxPipeBytes; {
		n, err := t.master.Read(buffer[held:])
		whole := held + n
		if err == nil {
			whole = wholeCharacters(buffer[:whole])
		}
		if whole > 0 {
			t.Lock()
			for t.wouldDropUnread() {
				t.await(context.Background(), time.Second, func() bool { return !t.wouldDropUnread() })
			}
			t.add(contract.TerminalFrame{Type: contract.FrameOutput, Data: contract.Text(buffer[:whole])})
			t.Unlock()
		}
		if err != nil {
			return
		}
		if held = copy(buffer, buffer[whole:held+n]); ended.Load() {
			// The time that a reader took must not count against the shell's last output.
			_ = t.master.SetReadDeadline(time.Now().Add(lingerTime))
			afterExit += max(n, maxPipeBytes/512)
		}
	}
}

// wouldDropUnread reports whether a connection that is reading has half of the history yet to read.
func (t *terminal) wouldDropUnread() bool {
	read, unread := t.latest, 0
	for _, c := range t.connections {
		if !c.detached && time.Since(c.seenAt) < readerPatience {
			read = min(read, c.read)
		}
	}
	for _, frame := range t.after(read) {
		unread += frameCost + len(frame.Data)
	}
	return unread > contract.TerminalHistory/2
}

// after returns the retained frames that follow a seq.
func (t *terminal) after(seq int64) []contract.TerminalFrame {
	return t.frames[max(0, int64(len(t.frames))-(t.latest-seq)):]
}

// add needs the lock.
func (t *terminal) add(frame contract.TerminalFrame) {
	t.latest++
	frame.Seq, t.ref.LastActivityAt = t.latest, time.Now().UTC()
	t.frames, t.kept = append(t.frames, frame), t.kept+frameCost+len(frame.Data)
	for t.kept > contract.TerminalHistory {
		t.frames, t.kept = t.frames[1:], t.kept-frameCost-len(t.frames[0].Data)
	}
	t.notify()
}

// resize needs the lock.
func (t *terminal) resize(cols, rows int) error {
	if cols == t.ref.Cols && rows == t.ref.Rows {
		return nil
	}
	t.ref.Cols, t.ref.Rows = cols, rows
	t.add(contract.TerminalFrame{Type: contract.FrameResize, Cols: cols, Rows: rows})
	return t.setSize()
}

// connect needs the lock. A retry gets the answer that its first call got.
func (t *terminal) connect(request contract.AttachRequest) contract.TerminalReply {
	mode, c := cmp.Or(request.Mode, "logical"), t.connections[request.ConnectionID]
	if c == nil || c.detached {
		if len(t.connections) >= maxConnections {
			delete(t.connections, slices.MinFunc(slices.Collect(maps.Keys(t.connections)), func(a, b string) int {
				return t.connections[a].seenAt.Compare(t.connections[b].seenAt)
			}))
		}
		c = &connection{status: contract.TerminalAttached, seenAt: time.Now(), start: t.frames[0].Seq - 1}
		if t.ref.AttachCount++; t.ref.AttachCount > 1 {
			if c.status = contract.TerminalReattached; mode == "attach" {
				c.start = t.latest
			}
		}
		c.read, t.connections[request.ConnectionID] = c.start, c
	}
	ref := t.ref
	ref.ConnectionID = request.ConnectionID
	return contract.TerminalReply{Status: c.status, Mode: mode, Ref: &ref, AttachCount: ref.AttachCount}
}

// page needs the lock. Frames that are no longer retained become one error frame.
func (t *terminal) page(since int64) contract.TerminalEventsReply {
	reply := contract.TerminalEventsReply{Cursors: contract.TerminalCursors{Earliest: t.frames[0].Seq, Latest: t.latest}, Done: !t.ref.IsRunning}
	if last := reply.Cursors.Earliest - 1; since < last {
		reply.Frames = append(reply.Frames, contract.TerminalFrame{Type: contract.FrameError, Seq: last, Message: "earlier output is no longer retained"})
	}
	room := contract.MaxPayloadBytes
	for _, frame := range t.after(since) {
		if room -= len(jsonx.MustMarshal(frame)) + len(","); room < 0 {
			reply.Done = false
			break
		}
		reply.Frames = append(reply.Frames, frame)
	}
	return reply
}
