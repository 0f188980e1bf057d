package conformance

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
)

// turnChecks are the checks of turns and their logs.
type turnChecks struct{ *suite }

// endless is a script that outlasts any check.
const endless = "echo begun; sleep 900"

func (s turnChecks) turn(ctx context.Context) error {
	env, err := s.shared(ctx)
	if err != nil {
		return err
	}
	const marker = "ok é 世界 🙂"
	turn := s.script(s.check, "echo '"+marker+"'")
	turn.SessionID = s.run + "-session"
	ref, log, err := s.say(ctx, env.ID, turn, marker)
	if err != nil {
		return err
	}
	result, _ := log.result()
	return errors.Join(
		expect(ref.SessionID == turn.SessionID, "the turn ran in the session %q", ref.SessionID),
		expect(log.text() == "" || log.text() == result.Text,
			"the deltas add up to %.200q, but the result's text is %.200q", log.text(), result.Text),
		expect(result.Usage != nil || !s.claims.Capabilities.Usage || runsShell(env), "usage is claimed, and the turn has none"),
	)
}

func (s turnChecks) controlRef(ctx context.Context) error {
	env, err := s.shared(ctx)
	if err != nil {
		return err
	}
	ref, _, err := s.say(ctx, env.ID, s.script("", "echo ok"), "ok")
	if err != nil {
		return err
	}
	resent, err := s.Mesh.StartTurn(ctx, env.ID, contract.TurnInput{ControlRef: &ref})
	if err != nil {
		return err
	}
	otherRun, otherExecution := ref, ref
	otherRun.RunID += "x"
	otherExecution.ExecutionID += "x"
	_, byRun := s.Mesh.StartTurn(ctx, env.ID, contract.TurnInput{ControlRef: &otherRun})
	_, byExecution := s.Mesh.StartTurn(ctx, env.ID, contract.TurnInput{ControlRef: &otherExecution})
	return errors.Join(
		expect(ref.Exact() && ref.Provider == s.Provider && ref.EnvironmentID == env.ID, "the ref is %+v", ref),
		expect(resent.ControlRef == ref, "the ref selects %+v", resent.ControlRef),
		refused("a ref with another runId", byRun, contract.NotFound),
		refused("a ref with another executionId", byExecution, contract.InvalidArgument),
	)
}

func (s turnChecks) eventReplay(ctx context.Context) error {
	env, err := s.shared(ctx)
	if err != nil {
		return err
	}
	ref, log, err := s.say(ctx, env.ID, s.script(s.check, "echo one; echo two"), "two")
	if err != nil {
		return err
	}
	if err := expect(len(log) >= 2, "the turn has only %d events", len(log)); err != nil {
		return err
	}
	another, closeAnother, err := s.Connect()
	if err != nil {
		return err
	}
	defer closeAnother()
	for _, mesh := range []Mesh{s.Mesh, another} {
		rest, err := read(ctx, mesh, ref.RunID, log[0].ID, nil)
		if err != nil {
			return err
		}
		if !reflect.DeepEqual(rest, log[1:]) {
			return fmt.Errorf("after the first of %d events came %d, which are not the rest", len(log), len(rest))
		}
	}
	_, err = read(ctx, s.Mesh, ref.RunID, "no-such-log:1", nil)
	return refused("a cursor of another log", err, contract.CursorInvalid)
}

// countRuns returns a script that appends a line to a file, and a check that it ran once. The check passes if the
// provider cannot read files.
func (s turnChecks) countRuns(env contract.Environment) (script string, once func(context.Context) error) {
	file := s.check + ".runs"
	return "echo ran >> " + file + "; ", func(ctx context.Context) error {
		if !s.claims.Capabilities.Workspace.Read {
			return nil
		}
		marks, err := s.Mesh.ReadFile(ctx, env.ID, file)
		if err != nil {
			return err
		}
		return expect(string(marks) == "ran\n", "the turn ran %d times", strings.Count(string(marks), "ran"))
	}
}

func (s turnChecks) turnIdempotency(ctx context.Context) error {
	env, err := s.shared(ctx)
	if err != nil {
		return err
	}
	mark, once := s.countRuns(env)
	turn := s.script(s.check, mark+"echo ok")
	first, _, err := s.say(ctx, env.ID, turn, "ok")
	if err != nil {
		return err
	}
	second, _, err := s.say(ctx, env.ID, turn, "ok")
	if err != nil {
		return err
	}
	_, changed := s.Mesh.StartTurn(ctx, env.ID, s.script(s.check, "echo other"))
	if err := errors.Join(
		expect(second == first, "one turnId gave the runs %s and %s", first.RunID, second.RunID),
		refused("other content under a known turnId", changed, contract.IdempotencyConflict),
	); err != nil {
		return err
	}
	return once(ctx)
}

// begin starts a turn, and returns at its first text or tool call. A provider that cannot reattach may send text only
// at the end, so for one of those it returns at the first event.
func (s turnChecks) begin(ctx context.Context, env contract.Environment, script string) (contract.ControlRef, error) {
	started, err := s.Mesh.StartTurn(ctx, env.ID, s.script(s.check, script))
	if err == nil {
		_, err = read(ctx, s.Mesh, started.ControlRef.RunID, "", func(log transcript) bool {
			_, usesTool := log[len(log)-1].Tool()
			return log.text() != "" || usesTool || !s.claims.Reattach
		})
	}
	return started.ControlRef, err
}

func (s turnChecks) turnOutlivesWorker(ctx context.Context) error {
	if s.Restart == nil {
		return needsRestart
	}
	env, err := s.shared(ctx)
	if err != nil {
		return err
	}
	mark, once := s.countRuns(env)
	ref, err := s.begin(ctx, env, mark+"for n in 1 2 3; do echo step-$n; sleep 1; done")
	if err != nil {
		return err
	}
	if err := s.Restart(ctx, false); err != nil {
		return err
	}
	if !s.claims.Reattach {
		_, result, err := s.finish(ctx, ref.RunID, contract.TurnFailed)
		if err != nil {
			return err
		}
		return expect(result.Reason == contract.ReasonInterrupted,
			"a turn that lost its worker failed for the reason %q", result.Reason)
	}
	log, _, err := s.finish(ctx, ref.RunID, contract.TurnCompleted)
	if err != nil {
		return err
	}
	const want = "step-1\nstep-2\nstep-3"
	whole := log.text() == want+"\n" || (!runsShell(env) && strings.Count(log.text(), want) == 1)
	if err := expect(whole, "across a restart the text is %.200q", log.text()); err != nil {
		return err
	}
	return once(ctx)
}

func (s turnChecks) cancel(ctx context.Context) error {
	env, err := s.shared(ctx)
	if err != nil {
		return err
	}
	ref, err := s.begin(ctx, env, "echo $$ > cancelled.pid; "+endless)
	if err != nil {
		return err
	}
	request := contract.NewCancelRequest(s.run, ref, "the suite asks")
	first, err := s.Mesh.Cancel(ctx, request)
	if err != nil {
		return err
	}
	if _, _, err := s.finish(ctx, ref.RunID, contract.TurnCancelled); err != nil {
		return err
	}
	again, err := s.Mesh.Cancel(ctx, request)
	if err != nil {
		return err
	}
	other, err := s.Mesh.Cancel(ctx, contract.NewCancelRequest(s.run, ref, "another reason"))
	if err != nil {
		return err
	}
	statuses := [...]contract.CancelStatus{first.Status, again.Status, other.Status}
	err = expect(statuses == [...]contract.CancelStatus{contract.CancelAccepted, contract.CancelReplayed, contract.CancelConflict},
		"a cancel, its repeat and a changed one were %v", statuses)
	if err != nil || !s.claims.Reattach || !s.claims.Capabilities.Workspace.Exec || !runsShell(env) {
		return err
	}
	// A process that has died but is not yet reaped has no command line.
	const commandLine = `cat "/proc/$(cat cancelled.pid)/cmdline" 2>/dev/null`
	reply, err := s.Mesh.Exec(ctx, contract.ExecRequest{EnvironmentID: env.ID, Command: commandLine})
	if err != nil {
		return err
	}
	return expect(reply.Stdout == "", "the cancelled command is still running")
}
