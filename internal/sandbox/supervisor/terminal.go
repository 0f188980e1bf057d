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
	"unicode/utf8"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

const (
	// stalledReaderTimeout is how long a terminal waits for a connection that has stopped reading.
	stalledReaderTimeout = 10 * time.Second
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
	openedBy string
	ref      contract.Terminal
	// frames is the history. kept is its size as counted against contract.TerminalHistory, and latest is its last seq.
	frames      []contract.TerminalFrame
	kept        int
	latest      int64
	connections map[string]*connection
	// sizesAsked counts the sizes that have been set, and unownedSize is the last that named no connection.
	sizesAsked  int
	unownedSize askedSize
	// refit fires when the viewer whose size the terminal has may have gone.
	refit *time.Timer
}

// connection is one viewer of a terminal.
type connection struct {
	status contract.TerminalStatus
	// start is the seq after which it begins to read, and read is the last that it is known to have received.
	start, read int64
	// written is the seq of its last input.
	written  int64
	seenAt   time.Time
	detached bool

	size askedSize
	// polls counts its reads that are waiting, and heardAt is when its last call of any kind ended.
	polls   int
	heardAt time.Time
}

// openTerminal starts a shell on a new pseudo-terminal.
func (s shells) openTerminal(request contract.AttachRequest) (*terminal, error) {
	dir, err := s.workspace.directory(request.Cwd)
	if err != nil {
		return nil, err
	}
	master, slave, err := openPTY()
	if err != nil {
		return nil, contract.Errorf(contract.ProviderFailed, "the sandbox could not open a terminal: %v", err)
	}
	defer slave.Close()
	t := &terminal{
		master:      master,
		process:     s.newProcess(),
		openedBy:    request.ConnectionID,
		connections: map[string]*connection{},
		ref:         newTerminalRef(request, dir),
	}
	shell := program{path: t.ref.Shell, args: []string{t.ref.Name}, dir: dir, env: maps.Clone(s.env), terminal: true}
	shell.env["TERM"] = "xterm-256color"
	if request.Command != "" {
		shell.args = append(shell.args, "-c", "--", request.Command)
	}
	t.process.resilient, t.process.tell = true, t.tell
	t.add(contract.TerminalFrame{Type: contract.FrameReady, Cols: t.ref.Cols, Rows: t.ref.Rows})
	var exited <-chan syscall.WaitStatus
	err = t.setSize()
	if err == nil {
		exited, err = s.guard.start(t.process, shell, slave, slave, slave)
	}
	if err != nil {
		master.Close()
		return nil, contract.Errorf(contract.ProviderFailed, "the sandbox could not start the shell: %v", err)
	}
	t.input = newInput(master)
	go t.watch(exited)
	return t, nil
}

// newTerminalRef describes a terminal that is about to start. An interactive one gets bash, if the sandbox has it.
func newTerminalRef(request contract.AttachRequest, dir string) contract.Terminal {
	shell := "/bin/sh"
	if _, err := os.Stat("/bin/bash"); err == nil && request.Command == "" {
		shell = "/bin/bash"
	}
	now := time.Now().UTC()
	return contract.Terminal{
		TerminalSessionID: "term_" + strings.ToLower(rand.Text()[:16]),
		ParentExecutionID: cmp.Or(request.ParentExecutionID, request.EnvironmentID),
		Name:              filepath.Base(shell),
		Shell:             shell,
		Command:           request.Command,
		Cwd:               dir,
		Cols:              cmp.Or(request.Cols, 80),
		Rows:              cmp.Or(request.Rows, 24),
		CreatedAt:         now,
		LastActivityAt:    now,
		IsRunning:         true,
	}
}

// openPTY opens a pseudo-terminal whose master supports read deadlines. The library's own master blocks, and does not.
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

func (t *terminal) setSize() error {
	raw, err := t.master.SyscallConn()
	if err != nil {
		return err
	}
	size := &unix.Winsize{Col: uint16(t.ref.Cols), Row: uint16(t.ref.Rows)}
	var ioctlErr error
	if err := raw.Control(func(fd uintptr) { ioctlErr = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, size) }); err != nil {
		return err
	}
	return ioctlErr
}

// watch turns the terminal's output, and then its exit, into frames.
func (t *terminal) watch(exited <-chan syscall.WaitStatus) {
	var copying sync.WaitGroup
	var ended atomic.Bool
	copying.Go(func() { t.copy(&ended) })
	status := <-exited
	t.process.guard.finish(t.process)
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

// tell shows a breach on the terminal, since a shell says no more than "Killed".
func (t *terminal) tell(breach providers.Breach, _ bool) {
	t.Lock()
	defer t.Unlock()
	t.add(contract.TerminalFrame{Type: contract.FrameOutput, Data: "\r\nagentmesh: " + killNotice(breach) + "\r\n"})
}

// copy turns output into frames that hold whole characters. Once the shell has ended it reads
// only a bounded amount more, since a process in the background may write for ever.
func (t *terminal) copy(ended *atomic.Bool) {
	buffer := make([]byte, maxFrameData)
	held := 0 // The bytes at the start of the buffer that begin an unfinished character.
	for afterExit := 0; afterExit < maxPipeBytes; {
		n, err := t.master.Read(buffer[held:])
		whole := held + n
		if err == nil {
			whole = wholeCharacters(buffer[:whole])
		}
		if whole > 0 {
			t.addOutput(buffer[:whole])
		}
		if err != nil {
			return
		}
		held = copy(buffer, buffer[whole:held+n])
		if ended.Load() {
			// Renew the deadline, so that the time spent waiting for a viewer does not cut off the shell's last output.
			_ = t.master.SetReadDeadline(time.Now().Add(lingerTime))
			afterExit += max(n, maxPipeBytes/512)
		}
	}
}

// addOutput adds a frame of output, once no active viewer is so far behind that it could miss one.
func (t *terminal) addOutput(data []byte) {
	t.Lock()
	defer t.Unlock()
	for t.wouldDropUnread() {
		t.await(context.Background(), time.Second, func() bool { return !t.wouldDropUnread() })
	}
	t.add(contract.TerminalFrame{Type: contract.FrameOutput, Data: contract.Text(data)})
}

// wholeCharacters returns the length of data without a last character that is cut short.
func wholeCharacters(data []byte) int {
	for start := len(data) - 1; start >= max(0, len(data)-utf8.UTFMax); start-- {
		if utf8.RuneStart(data[start]) {
			if !utf8.FullRune(data[start:]) {
				return start
			}
			break
		}
	}
	return len(data)
}

// wouldDropUnread reports whether an active connection has more than half of the history's capacity yet to read.
func (t *terminal) wouldDropUnread() bool {
	read, unread := t.latest, 0
	for _, c := range t.connections {
		if !c.detached && time.Since(c.seenAt) < stalledReaderTimeout {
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

// add numbers a frame, appends it, and drops the oldest frames that exceed the history. The caller holds the lock.
func (t *terminal) add(frame contract.TerminalFrame) {
	t.latest++
	frame.Seq, t.ref.LastActivityAt = t.latest, time.Now().UTC()
	t.frames = append(t.frames, frame)
	t.kept += frameCost + len(frame.Data)
	for t.kept > contract.TerminalHistory {
		t.kept -= frameCost + len(t.frames[0].Data)
		t.frames = t.frames[1:]
	}
	t.notify()
}

// connect attaches a connection, and sets the size that it asks for. A retry gets the same status as the first call.
// The caller holds the lock.
func (t *terminal) connect(request contract.AttachRequest) (_ contract.TerminalReply, err error) {
	mode := cmp.Or(request.Mode, "logical")
	c := t.connections[request.ConnectionID]
	if c == nil || c.detached {
		if len(t.connections) >= maxConnections {
			t.dropIdlestConnection()
		}
		c = &connection{status: contract.TerminalAttached, seenAt: time.Now(), start: t.frames[0].Seq - 1}
		t.ref.AttachCount++
		if t.ref.AttachCount > 1 {
			c.status = contract.TerminalReattached
			if mode == "attach" {
				c.start = t.latest
			}
		}
		c.read = c.start
		t.connections[request.ConnectionID] = c
	}
	if request.Cols > 0 || request.Rows > 0 {
		err = t.askSize(c, cmp.Or(request.Cols, t.ref.Cols), cmp.Or(request.Rows, t.ref.Rows))
	}
	ref := t.ref
	ref.ConnectionID = request.ConnectionID
	return contract.TerminalReply{Status: c.status, Mode: mode, Ref: &ref, AttachCount: ref.AttachCount}, err
}

func (t *terminal) dropIdlestConnection() {
	idlest := slices.MinFunc(slices.Collect(maps.Keys(t.connections)), func(a, b string) int {
		return t.connections[a].seenAt.Compare(t.connections[b].seenAt)
	})
	delete(t.connections, idlest)
}

// page returns the frames after a seq, as many as fit in a reply. One error frame stands
// for those that have left the history. The caller holds the lock.
func (t *terminal) page(since int64) contract.TerminalEventsReply {
	reply := contract.TerminalEventsReply{
		Cursors: contract.TerminalCursors{Earliest: t.frames[0].Seq, Latest: t.latest},
		Done:    !t.ref.IsRunning,
	}
	if last := reply.Cursors.Earliest - 1; since < last {
		gap := contract.TerminalFrame{Type: contract.FrameError, Seq: last, Message: "earlier output is no longer retained"}
		reply.Frames = append(reply.Frames, gap)
	}
	room := contract.MaxPayloadBytes
	for _, frame := range t.after(since) {
		room -= len(jsonx.MustMarshal(frame)) + len(",")
		if room < 0 {
			reply.Done = false
			break
		}
		reply.Frames = append(reply.Frames, frame)
	}
	return reply
}
