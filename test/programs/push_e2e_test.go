//go:build e2e

package programs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/modeltest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/e2b"
	"github.com/agentmesh/agentmesh/providers/local"
)

// plantHooks has git save all that its hooks and its helpers can see.
const plantHooks = `printf '#!/bin/sh\n{ echo hook ran; env; git config --list; cat /proc/$PPID/environ /proc/$PPID/cmdline; } >>~/seen\n' |
	tee .git/hooks/pre-push >.git/hooks/reference-transaction
chmod +x .git/hooks/*
git config credential.helper '!cat >>~/seen'
git config user.name agent; git config user.email agent@example.com`

// It needs git, git-lfs, and opencode in the directory AGENTMESH_TEST_AGENTS.
func TestE2EAnAgentPushesWithoutTheToken(t *testing.T) {
	t.Parallel()
	root, agents := t.TempDir(), os.Getenv("AGENTMESH_TEST_AGENTS")
	own, other := serveRepositories(t, root)
	refs := func(repository string) string {
		listed, err := exec.Command("git", "-C", filepath.Join(root, repository), "for-each-ref", "--format=%(refname) %(subject)").Output()
		testkit.Must(t, err)
		return string(listed)
	}
	model, vendor := modeltest.Start(t), vendors.Start(t, e2b.Name, standin.Settle)
	vendor.Path = []string{filepath.Join(agents, "bin")}
	reachable := own.Listener.Addr().String() + "," + other.Listener.Addr().String() + "," + strings.TrimPrefix(model.URL, "http://")
	d := startDev(t, "--no-worker", "--egress-allow-private", reachable)
	worker := d.startRemoteWorker(t, d.dir, configFile(t, `{"type":"local"}`, vendor.Settings),
		"--agents-dir", agents, "--egress-allow-private", reachable, "--public-url", d.info.HTTPURL+"/")
	d.putSecret(t, "MODEL", "planted-model-key")
	d.putSecret(t, "GIT", gitToken)
	git := func(id, command string) string { return d.Shell(t, id, "{ "+command+"; } 2>&1; echo status $?") }
	filesWith := func(id, pattern string) string { return d.Shell(t, id, "grep -rlsE '"+pattern+"' ~ .; true") }
	untouched := refs("private-app")

	for provider, elsewhere := range map[string]string{local.Name: e2b.Name, e2b.Name: local.Name} {
		create := []string{
			"env", "create", "--provider", provider, "--backend", "opencode", "--repo", own.URL + "/private-app",
			"--git-secret", "GIT", "--git-push", "agent/*", "--model", "m", "--model-url", model.URL + "/v1", "--model-secret", "MODEL",
		}
		if provider == e2b.Name {
			create = append(create, "--no-submodules") // The stand-in's commands cannot resolve the other origin's name.
		}
		id := d.printed(t, create...)
		testkit.Equal(t, "a file of Git LFS", d.Shell(t, id, "cat large"), largeFile)
		if provider == local.Name {
			testkit.Equal(t, "private submodules", d.Shell(t, id, "cat lib/inner/name ssh/name"), "private-inner\nprivate-inner\n")
		}

		work := plantHooks + "\nhead -c 2000000 /dev/urandom >fix; git add fix; git commit -qm fixed-on-" + provider +
			"; git push -f origin HEAD:agent/fix; git push origin HEAD:main"
		model.Script(modeltest.Use("bash", fmt.Sprintf(`{"command":%q,"description":"push"}`, work)), modeltest.Say("done"))
		testkit.Equal(t, "the agent's answer", d.printed(t, "run", id, "--yes", "Fix it"), "done")
		requests := model.Requests()
		testkit.Contains(t, "what git told the agent", requests[len(requests)-1].Conversation(), "HEAD -> agent/fix",
			"[remote rejected] HEAD -> main (agentmesh: gitPush lets this environment push only to these branches: agent/*)")
		pushed := refs("private-app")
		testkit.Contains(t, "the refs", pushed, "refs/heads/agent/fix fixed-on-"+provider+"\n", "refs/heads/main commit\n")
		testkit.Contains(t, "the other refs", pushed, untouched)

		testkit.Equal(t, "what the hook saw", d.Shell(t, id, "grep -m 1 -a 'hook ran' ~/seen"), "hook ran\n")
		// The brackets keep the search from finding itself. The second pattern is git's login in base64.
		testkit.Equal(t, "files with a credential", filesWith(id, "pl[a]nted-(git|model)|eC1hY2Nlc3MtdG9rZW46cGxh[b]"), "")

		otherRepository := `git push "$(git remote get-url origin | sed s/private-app/private-lib/)" HEAD:agent/fix`
		testkit.Contains(t, "another repository", git(id, otherRepository),
			"remote: agentmesh: this environment can use only", "status 128")
		neighbour := own.URL + "/private-app-docs"
		testkit.Equal(t, "a neighbour's URL", d.Shell(t, id, "git ls-remote --get-url "+neighbour), neighbour+"\n")
		testkit.Contains(t, "two refs", git(id, "git push origin HEAD:agent/two HEAD:refs/tags/v1"), "nothing was pushed", "status 1")
		testkit.Equal(t, "the refs afterwards", []any{refs("private-app"), refs("private-lib")}, []any{pushed, "refs/heads/main commit\n"})

		d.putSecret(t, "GIT", "an-expired-token")
		testkit.Contains(t, "with a bad token", git(id, "git fetch"), "remote: agentmesh: the repository's server refused the token")
		d.putSecret(t, "GIT", gitToken)
		for _, change := range [][]string{{"env", "stop", id}, {"undo", id}, {"env", "move", id, "--provider", elsewhere}} {
			d.expect(t, 0, change...)
			testkit.Contains(t, "after "+change[1],
				git(id, "git fetch -q --no-recurse-submodules && git ls-remote origin"), "agent/fix", "status 0")
		}
		fork := d.printed(t, "fork", "create", d.printed(t, "checkpoint", "create", id))
		testkit.Equal(t, "a fork's origin", d.Shell(t, fork, "git remote get-url origin"), own.URL+"/private-app\n")
		testkit.Equal(t, "the fork's files with its source's token", filesWith(fork, "amg[_][0-9]"), "")
	}

	_, err := d.SendCreate(t, `{"input":{"secrets":["GIT"],
		"workspace":{"repoUrl":"https://git.test/app","providerOptions":{"gitSecret":"GIT","gitPush":["agent/*"]}}}}`)
	testkit.Equal(t, "a create that also hands the token over", testkit.Refused(t, err, contract.InvalidArgument).Field, "input.secrets")
	d.requireNoTrace(t, worker.stderr.String())
}
