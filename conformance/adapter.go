package conformance

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// adapterChecks call the adapter itself. They use an installation of their own, so that no worker's sweep interferes.
type adapterChecks struct{ *suite }

func randomToken() string {
	token := make([]byte, 20)
	rand.Read(token)
	return hex.EncodeToString(token)
}

// eventually repeats a step that may lag, until it succeeds, is refused, or ctx ends.
func eventually(ctx context.Context, step func() error) error {
	backoff := wait.Backoff{Min: 20 * time.Millisecond, Max: time.Second}
	for {
		err := step()
		if err == nil || contract.CodeOf(err) != "" {
			return err
		}
		if backoff.Wait(ctx) != nil {
			return err
		}
	}
}

// settled repeats a step for as long as the provider's lists may lag.
func (s adapterChecks) settled(ctx context.Context, step func() error) error {
	ctx, cancel := context.WithTimeout(ctx, s.Adapter.Describe().Settle.Duration())
	defer cancel()
	return eventually(ctx, step)
}

// sandbox returns a sandbox that is ready, and that ends with the check.
func (s adapterChecks) sandbox(ctx context.Context, lasting bool) (spec providers.Spec, id string, err error) {
	if s.Adapter == nil {
		return spec, "", skip("the suite cannot call this deployment's adapter")
	}
	spec = providers.Spec{
		Token: randomToken(), Installation: randomToken(), Tenant: "conformance", EnvironmentID: "env_" + randomToken()[:32],
		Input: s.Input, Deadline: time.Now().Add(lifetime), Lifetime: lifetime, Generation: 1, Lasting: lasting,
	}
	spec.Input.Backend = cmp.Or(spec.Input.Backend, s.claims.Backends[0])
	if id, err = s.Adapter.Create(ctx, spec); err != nil {
		return spec, "", fmt.Errorf("create a sandbox with the token %s: %w", spec.Token, err)
	}
	s.removeSandbox(id)
	return spec, id, eventually(ctx, func() error { return s.Adapter.Probe(ctx, id) })
}

func (s adapterChecks) removeSandbox(id string) {
	s.removeAfterCheck("the sandbox "+id, func(ctx context.Context) error { return s.Adapter.Destroy(ctx, id) })
}

func (s adapterChecks) adapterToken(ctx context.Context) error {
	spec, id, err := s.sandbox(ctx, false)
	if err != nil {
		return err
	}
	guarantee := s.claims.CreateGuarantee
	err = s.settled(ctx, func() error {
		found, err := s.Adapter.Lookup(ctx, spec.Token)
		if errors.Is(err, providers.ErrNotFound) && guarantee == contract.AtMostOnce {
			return nil
		}
		if err != nil {
			return err
		}
		return expect(found == id, "the token of %s finds %s", id, found)
	})
	if err != nil || guarantee != contract.ExactlyOne {
		return err
	}
	again, err := s.Adapter.Create(ctx, spec)
	if err == nil && again != id {
		s.removeSandbox(again)
	}
	if err != nil {
		return err
	}
	return expect(again == id, "exactly_one is claimed, and one token gave both %s and %s", id, again)
}

func (s adapterChecks) listed(ctx context.Context, filter providers.Filter) (sandboxes []providers.Sandbox, _ error) {
	for sandbox, err := range s.Adapter.(providers.Lister).List(ctx, filter) {
		if err != nil {
			return nil, err
		}
		sandboxes = append(sandboxes, sandbox)
	}
	return sandboxes, nil
}

// adapterList checks the list that the sweep relies on. The sweep deletes each listed sandbox that has no record, so a
// list that shows another installation's sandboxes would have those deleted.
func (s adapterChecks) adapterList(ctx context.Context) error {
	if _, lists := s.Adapter.(providers.Lister); !lists && s.Adapter != nil {
		return skip("the provider has no list")
	}
	spec, id, err := s.sandbox(ctx, false)
	if err != nil {
		return err
	}
	want := []providers.Sandbox{{ID: id, Tenant: spec.Tenant, EnvironmentID: spec.EnvironmentID, Token: spec.Token}}
	err = s.settled(ctx, func() error {
		mine, err := s.listed(ctx, providers.Filter{Installation: spec.Installation})
		if err != nil {
			return err
		}
		return expect(slices.Equal(mine, want), "the list is %+v, not %+v", mine, want)
	})
	if err != nil {
		return err
	}
	foreign, err := s.listed(ctx, providers.Filter{Installation: randomToken()})
	if err != nil {
		return err
	}
	other, err := s.listed(ctx, providers.Filter{Installation: spec.Installation, Token: randomToken()})
	if err != nil {
		return err
	}
	return expect(len(foreign)+len(other) == 0, "another installation or token lists %+v", append(foreign, other...))
}

func (s adapterChecks) expectState(ctx context.Context, id string, allowed ...providers.State) error {
	inspector, inspects := s.Adapter.(providers.Inspector)
	if !inspects {
		return nil
	}
	state, err := inspector.State(ctx, id)
	if err != nil {
		return err
	}
	return expect(slices.Contains(allowed, state), "State says %q, not one of %q", state, allowed)
}

func (s adapterChecks) adapterDestroy(ctx context.Context) error {
	_, id, err := s.sandbox(ctx, false)
	if err != nil {
		return err
	}
	if err := s.expectState(ctx, id, providers.Running); err != nil {
		return err
	}
	if err := s.Adapter.Destroy(ctx, id); err != nil {
		return err
	}
	// Some vendors go on showing a deleted sandbox as stopped.
	if err := s.expectState(ctx, id, providers.Absent, providers.Stopped); err != nil {
		return err
	}
	if executor, executes := s.Adapter.(providers.Executor); executes {
		_, err := executor.Exec(ctx, id, providers.Command{Script: "true", Timeout: contract.ToMillis(time.Minute)})
		if !errors.Is(err, providers.ErrNotFound) {
			return fmt.Errorf("a command in a destroyed sandbox gave %v, not ErrNotFound", err) //nolint:errorlint // err may be nil.
		}
	}
	return s.Adapter.Destroy(ctx, id)
}

// processOutput is what a process printed on standard output, and how it ended.
type processOutput struct {
	text string
	// first is the first piece of text, with the offset that follows it.
	first providers.Output
	exit  providers.Exit
}

// readOutput reads a process's output from an offset to its exit.
func readOutput(ctx context.Context, runner providers.ProcessRunner, id, name, offset string) (processOutput, error) {
	var out processOutput
	for item, err := range runner.ProcessOutput(ctx, id, name, offset) {
		switch {
		case err != nil:
			return out, err
		case item.Exit != nil:
			out.exit = *item.Exit
		case !item.Stderr:
			if out.text == "" {
				out.first = providers.Output{Data: slices.Clone(item.Data), Offset: item.Offset}
			}
			out.text += string(item.Data)
		}
	}
	return out, nil
}

func (s adapterChecks) adapterProcesses(ctx context.Context) error {
	if s.Adapter != nil && !s.Adapter.Describe().Processes {
		return skip("the provider runs no processes")
	}
	_, id, err := s.sandbox(ctx, false)
	if err != nil {
		return err
	}
	runner := s.Adapter.(providers.ProcessRunner)
	command := providers.Command{Script: `echo ran >> runs; printf 'a\000\377'; sleep 0.2; cat runs; exit 4`}
	const want = "a\x00\xffran\n"
	if err := runner.StartProcess(ctx, id, "twice", command); err != nil {
		return err
	}
	if err := runner.StartProcess(ctx, id, "twice", command); err != nil {
		return err
	}
	all, err := readOutput(ctx, runner, id, "twice", "")
	if err != nil {
		return err
	}
	rest, err := readOutput(ctx, runner, id, "twice", all.first.Offset)
	if err != nil {
		return err
	}
	err = errors.Join(
		expect(all.text == want && all.exit == providers.Exit{Code: 4},
			"a process that was started twice gave %q and %+v", all.text, all.exit),
		expect(string(all.first.Data)+rest.text == all.text, "after %q the output went on with %q", all.first.Data, rest.text),
	)
	if err != nil {
		return err
	}
	if err := checkKillBeforeStart(ctx, runner, id, command); err != nil {
		return err
	}
	if !s.Adapter.Describe().Input {
		return nil
	}
	return checkInput(ctx, runner, s.Adapter.(providers.ProcessInput), id)
}

func checkKillBeforeStart(ctx context.Context, runner providers.ProcessRunner, id string, command providers.Command) error {
	if err := runner.KillProcess(ctx, id, "never"); err != nil {
		return err
	}
	if err := runner.StartProcess(ctx, id, "never", command); err != nil {
		return err
	}
	out, err := readOutput(ctx, runner, id, "never", "")
	if err != nil {
		return err
	}
	return expect(out.text == "" && out.exit.Killed, "a process that was killed before its start gave %q and %+v", out.text, out.exit)
}

func checkInput(ctx context.Context, runner providers.ProcessRunner, input providers.ProcessInput, id string) error {
	if err := runner.StartProcess(ctx, id, "cat", providers.Command{Script: "cat", Input: true}); err != nil {
		return err
	}
	for _, write := range []struct{ key, text string }{{"1", "one "}, {"1", "one "}, {"2", "two"}} {
		if err := input.WriteInput(ctx, id, "cat", write.key, []byte(write.text)); err != nil {
			return err
		}
	}
	if err := input.CloseInput(ctx, id, "cat"); err != nil {
		return err
	}
	out, err := readOutput(ctx, runner, id, "cat", "")
	if err != nil {
		return err
	}
	return expect(out.text == "one two", "input with a repeated key arrived as %q", out.text)
}
