package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// claimChecks require an operation to work if the provider claims it, and to be refused as unsupported if not.
type claimChecks struct{ *suite }

func (s claimChecks) exec(ctx context.Context) error {
	env, err := s.shared(ctx)
	if err != nil {
		return err
	}
	const text = `it's "$HOME" é`
	reply, err := s.Mesh.Exec(ctx, contract.ExecRequest{
		EnvironmentID: env.ID, Command: `printf %s "$TEXT"; echo err >&2; exit 3`, Env: map[string]string{"TEXT": text},
	})
	if !s.claims.Capabilities.Workspace.Exec {
		return refused("an exec, which is not claimed,", err, contract.Unsupported)
	}
	if err != nil {
		return err
	}
	if want := (contract.ExecReply{ExitCode: 3, Stdout: text, Stderr: "err\n"}); reply != want {
		return fmt.Errorf("a command gave %+v", reply)
	}
	reply, err = s.Mesh.Exec(ctx, contract.ExecRequest{
		EnvironmentID: env.ID, Command: "sleep 30", Timeout: contract.ToMillis(time.Second),
	})
	if err != nil {
		return err
	}
	return expect(reply.TimedOut, "a command past its timeout gave %+v", reply)
}

func (s claimChecks) files(ctx context.Context) error {
	env, err := s.shared(ctx)
	if err != nil {
		return err
	}
	const path, content = "new dir/it's é.txt", "line\r\n$HOME 世界"
	written := s.Mesh.WriteFile(ctx, env.ID, path, []byte(content))
	got, err := s.Mesh.ReadFile(ctx, env.ID, path)
	if !s.claims.Capabilities.Workspace.Write {
		return errors.Join(
			refused("a write, which is not claimed,", written, contract.Unsupported),
			refused("a read, which is not claimed,", err, contract.Unsupported),
		)
	}
	if err := errors.Join(written, err); err != nil {
		return err
	}
	_, missing := s.Mesh.ReadFile(ctx, env.ID, "missing")
	outside := s.Mesh.WriteFile(ctx, env.ID, "../outside", nil)
	err = errors.Join(
		expect(string(got) == content, "a file came back as %q", got),
		refused("reading a missing file", missing, contract.NotFound),
		refused("a path outside the workspace", outside, contract.InvalidArgument),
	)
	if err != nil || !s.claims.Capabilities.Workspace.Exec {
		return err
	}
	reply, err := s.Mesh.Exec(ctx, contract.ExecRequest{EnvironmentID: env.ID, Command: `cat "` + path + `"`})
	if err != nil {
		return err
	}
	return expect(reply.Stdout == content, "a command sees the file as %q", reply.Stdout)
}

// variables checks a create's environment variables. No capability claims them, so they must either arrive or be
// refused.
func (s claimChecks) variables(ctx context.Context) error {
	request := s.ownRequest("with")
	request.Input.Env = map[string]string{"CONFORMANCE_TEXT": "a b'c"}
	maps.Copy(request.Input.Env, s.Input.Env)
	created, err := s.Mesh.Create(ctx, request)
	if contract.CodeOf(err) == contract.Unsupported && contract.Public(err).Field == "input.env" {
		return nil
	}
	if err == nil {
		_, _, err = s.say(ctx, created.Environment.ID, s.script("t", `echo "[$CONFORMANCE_TEXT]"`), "[a b'c]")
	}
	return err
}

func (s claimChecks) profile(ctx context.Context) error {
	profile := *cmp.Or(s.Input.Profile.Inline, &contract.Profile{})
	resource := contract.Resource{Kind: "inline", Name: "a", Content: "from the profile"}
	profile.Resources.Files = []contract.ResourceFile{{Path: "notes/a.txt", Resource: resource}}
	request := s.ownRequest("named")
	request.Input.Profile = contract.ProfileRef{Name: s.run}
	s.removeAfterCheck("the profile "+s.run, func(ctx context.Context) error { return s.Mesh.DeleteProfile(ctx, s.run) })
	if _, err := s.Mesh.PutProfile(ctx, s.run, profile); err != nil {
		return err
	}
	created, err := s.Mesh.Create(ctx, request)
	if !s.claims.Capabilities.Profile.Resources.Files {
		return refused("a profile's files, which are not claimed,", err, contract.Unsupported)
	}
	if err == nil {
		_, _, err = s.say(ctx, created.Environment.ID, s.script("t", "cat notes/a.txt"), "from the profile")
	}
	return err
}

func (s claimChecks) git(ctx context.Context) error {
	request := s.ownRequest("cloned")
	request.Input.Workspace.RepoURL = cmp.Or(s.Repository, "https://repository.invalid/a.git")
	claimed := s.claims.Capabilities.Workspace.Git
	if claimed && s.Repository == "" {
		return skip("no repository was given")
	}
	created, err := s.Mesh.Create(ctx, request)
	if !claimed {
		return refused("a repository, which is not claimed,", err, contract.Unsupported)
	}
	if err == nil {
		turn := s.script("t", "git rev-parse --verify -q HEAD >/dev/null && echo is-a-clone")
		_, _, err = s.say(ctx, created.Environment.ID, turn, "is-a-clone")
	}
	return err
}

func (s claimChecks) egress(ctx context.Context) (problems error) {
	claimed := cmp.Or(s.claims.Capabilities.Create, &contract.CreateCapabilities{}).Egress
	for _, mode := range []contract.EgressMode{contract.EgressOpen, contract.EgressStrict, contract.EgressBlocked} {
		request := s.ownRequest(string(mode))
		request.Input.Egress = &contract.Egress{Mode: mode}
		if mode == contract.EgressStrict {
			request.Input.Egress.AllowDomains = []string{"allowed.invalid"}
		}
		created, err := s.Mesh.Create(ctx, request)
		switch {
		case !slices.Contains(claimed, mode):
			err = refused("it is not claimed, and", err, contract.Unsupported)
		case err == nil && s.Reach != "":
			err = s.checkReach(ctx, created.Environment.ID, mode == contract.EgressOpen)
		}
		if err != nil {
			problems = errors.Join(problems, fmt.Errorf("mode %s: %w", mode, err))
		}
	}
	return problems
}

func (s claimChecks) checkReach(ctx context.Context, environmentID string, allowed bool) error {
	reply, err := s.Mesh.Exec(ctx, contract.ExecRequest{EnvironmentID: environmentID, Command: s.Reach})
	if err != nil {
		return err
	}
	return expect((reply.ExitCode == 0) == allowed, "reaching out ended with status %d", reply.ExitCode)
}
