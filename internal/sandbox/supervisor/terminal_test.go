package supervisor

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/creack/pty"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// viewed is a terminal that has a real PTY, and no shell.
type viewed struct {
	t *testing.T
	*terminals
	id string
	// size returns the size that a program in the terminal would find.
	size func() string
}

func newViewed(t *testing.T) viewed {
	master, slave, err := openPTY()
	testkit.Must(t, err)
	t.Cleanup(func() { master.Close(); slave.Close() })
	term := &terminal{master: master, connections: map[string]*connection{}, ref: newTerminalRef(contract.AttachRequest{}, "")}
	term.add(contract.TerminalFrame{Type: contract.FrameReady})
	return viewed{t, &terminals{all: []*terminal{term}}, term.ref.TerminalSessionID, func() string {
		synctest.Wait()
		rows, cols, err := pty.Getsize(slave)
		testkit.Must(t, err)
		return fmt.Sprint(cols, "x", rows)
	}}
}

func (v viewed) join(connection string, cols, rows int) {
	_, err := v.attach(v.t.Context(), contract.AttachRequest{TerminalSessionID: v.id, ConnectionID: connection, Cols: cols, Rows: rows})
	testkit.Must(v.t, err)
}

func (v viewed) set(connection string, cols, rows int) error {
	_, err := v.resize(v.t.Context(), contract.ResizeRequest{TerminalSessionID: v.id, ConnectionID: connection, Cols: cols, Rows: rows})
	return err
}

func (v viewed) leave(connection string) {
	_, err := v.detach(v.t.Context(), contract.TerminalRequest{TerminalSessionID: v.id, ConnectionID: connection})
	testkit.Must(v.t, err)
}

// poll reads once, as a viewer does, and returns the next cursor.
func (v viewed) poll(connection string, since int64) int64 {
	request := contract.TerminalEventsRequest{TerminalSessionID: v.id, ConnectionID: connection, Since: &since, Wait: 25_000}
	reply, err := v.events(v.t.Context(), request)
	if err != nil {
		v.t.Error(err)
	}
	return since + int64(len(reply.Frames))
}

func TestTerminalGoesBackToTheSizeOfAViewerThatStays(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		v := newViewed(t)
		v.join("desk", 200, 50)
		v.join("tablet", 100, 30)
		v.join("sizeless", 0, 0)
		testkit.Must(t, v.set("desk", 180, 40))
		v.join("phone", 40, 20)
		testkit.Equal(t, "with all", v.size(), "40x20")
		v.leave("phone")
		testkit.Equal(t, "without the phone", v.size(), "180x40")
		testkit.Refused(t, v.set("phone", 41, 20), contract.FailedPrecondition)
		v.leave("desk")
		testkit.Equal(t, "without the desk", v.size(), "100x30")
		v.leave("tablet")
		testkit.Equal(t, "without anybody who has set a size", v.size(), "100x30")

		v.join("desk", 200, 50)
		testkit.Must(t, v.set("", 90, 25))
		v.join("phone", 40, 20)
		v.leave("phone")
		testkit.Equal(t, "after a resize that named no connection", v.size(), "90x25")
	})
}

func TestViewerThatVanishesGivesUpItsSize(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		v := newViewed(t)
		v.join("desk", 200, 50)
		go func() {
			for since := int64(0); t.Context().Err() == nil; {
				since = v.poll("desk", since)
			}
		}()
		v.join("phone", 40, 20)
		since := v.poll("phone", v.poll("phone", 0))
		testkit.Equal(t, "after a long poll", v.size(), "40x20")
		time.Sleep(stalledReaderTimeout - time.Second)
		testkit.Equal(t, "between polls", v.size(), "40x20")
		time.Sleep(time.Second)
		testkit.Equal(t, "once the phone is silent", v.size(), "200x50")
		v.poll("phone", since)
		testkit.Equal(t, "when it is back", v.size(), "40x20")
	})
}

func TestWholeHistoryIsReplayedInFewPages(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		frame string
		pages int
	}{
		"keystrokes": {"a", 1},
		"plain text": {strings.Repeat("a line of text\r\n", 256), 2},
		"colours":    {strings.Repeat("\x1b[31mred\x1b[0m\r\n", 256), 3},
	} {
		term := &terminal{}
		for range 2 * contract.TerminalHistory / (frameCost + len(c.frame)) {
			term.add(contract.TerminalFrame{Type: contract.FrameOutput, Data: c.frame})
		}
		pages := 0
		for since := int64(0); since < term.latest; pages++ {
			frames := term.page(since).Frames
			since = frames[len(frames)-1].Seq
		}
		testkit.Equal(t, name, pages, c.pages)
	}
}
