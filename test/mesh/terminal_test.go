//go:build integration

package mesh

import (
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// screen reads a terminal's frames, and remembers how far it has come.
type screen struct {
	*client.Terminal
	since *int64
	text  string
	last  contract.TerminalFrame
}

func attach(t *testing.T, m *meshtest.Mesh, request contract.AttachRequest) *screen {
	t.Helper()
	terminal, err := m.Attach(testkit.Context(t), request)
	testkit.Must(t, err)
	return &screen{Terminal: terminal}
}

// enter types a line, and reads until the output has a marker or, for "", to the exit.
func (s *screen) enter(t *testing.T, line, marker string) {
	t.Helper()
	testkit.Must(t, s.Input(testkit.Context(t), []byte(line+"\r")))
	for frame, err := range s.Frames(testkit.Context(t), s.since) {
		if err != nil || s.since != nil && frame.Seq != *s.since+1 {
			t.Fatalf("after %+v came %+v, %v; the screen has %q", s.last, frame, err, s.text)
		}
		s.since, s.text, s.last = &frame.Seq, s.text+frame.Data, frame
		recent := s.text[max(0, len(s.text)-len(frame.Data)-len(marker)):]
		if marker != "" && strings.Contains(recent, marker) {
			return
		}
	}
	contains(t, s.text, marker)
}

func TestTerminalResizesDetachesAndReplays(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.New(t, natstest.Start(t, 1)), testkit.Context(t)
	m.StartCoordinator(t)
	stop := m.StartWorker(t, m.Provider)
	id := m.NewEnvironment(t)
	first := attach(t, m, contract.AttachRequest{EnvironmentID: id, Cols: 100, Rows: 30})
	first.enter(t, "kept=é$((6*7)); stty size", "30 100")
	testkit.Must(t, first.Resize(ctx, 61, 17))
	first.enter(t, "stty size", "17 61")
	guest := attach(t, m, contract.AttachRequest{EnvironmentID: id, TerminalSessionID: first.Ref.TerminalSessionID})
	testkit.Must(t, guest.Resize(ctx, 40, 12))
	first.enter(t, "stty size", "12 40")
	testkit.Must(t, guest.Detach(ctx))
	first.enter(t, "echo back to $(stty size)", "back to 17 61")
	first.enter(t, "sh -c 'echo asleep$((1+1)); exec sleep 600'", "asleep2")
	testkit.Must(t, first.Input(ctx, []byte{3}))
	first.enter(t, "echo status $?", "status 130")
	testkit.Must(t, first.Detach(ctx))
	testkit.Refused(t, first.Input(ctx, []byte("x")), contract.FailedPrecondition)

	stop()
	m.StartWorker(t, m.Provider)
	rejoin := contract.AttachRequest{EnvironmentID: id, TerminalSessionID: first.Ref.TerminalSessionID}
	second := attach(t, m, rejoin)
	second.enter(t, "echo $kept", "é42")
	if !strings.HasPrefix(second.text, first.text) || second.Ref.AttachCount != 3 || second.Ref.Cols != 61 {
		t.Errorf("%+v replayed %q, want %q", second.Ref, second.text, first.text)
	}
	rejoin.Mode = "attach"
	third := attach(t, m, rejoin)
	third.enter(t, "exit 7", "")
	if strings.Contains(third.text, "stty") || third.last.Type != contract.FrameExit || *third.last.ExitCode != 7 {
		t.Errorf("without replay came %q, and last %+v", third.text, third.last)
	}
	_, err := m.Attach(ctx, rejoin)
	testkit.Refused(t, err, contract.Gone)
	testkit.Refused(t, third.Input(ctx, []byte("x")), contract.Gone)
}

func TestTerminalRetriesHaveOneEffect(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	id := m.NewEnvironment(t)
	request := contract.AttachRequest{EnvironmentID: id, ConnectionID: "c", Command: "stty -echo; echo ready; sleep 600 & cat"}
	first, again := attach(t, m, request), attach(t, m, request)
	testkit.Equal(t, "the terminal", again.Ref.TerminalSessionID, first.Ref.TerminalSessionID)
	first.enter(t, "", "ready")
	again.enter(t, "repeated", "ready") // This input has the same sequence number as the first, so it is dropped.
	again.enter(t, "new", "new")
	if strings.Contains(again.text, "repeated") {
		t.Errorf("input was typed twice: %q", again.text)
	}
	rejoin := contract.AttachRequest{EnvironmentID: id, TerminalSessionID: first.Ref.TerminalSessionID}
	_, err := m.As(t, natstest.OtherTenant).Attach(ctx, rejoin)
	testkit.Refused(t, err, contract.NotFound)

	testkit.Must(t, first.Close(ctx))
	testkit.Must(t, first.Close(ctx))
	list, err := m.Terminals(ctx, id)
	if err != nil || len(list) != 1 || list[0].IsRunning || list[0].ExpiresAt.IsZero() {
		t.Errorf("%+v, %v", list, err)
	}
}
