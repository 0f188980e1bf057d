//go:build integration

package programs

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestCommandLineAnswersQuestionsAndPlans(t *testing.T) {
	t.Parallel()
	d := startDev(t, "--agent", "scripted="+agenttest.Name+" resume")
	sandboxtest.InstallSelf(t, d.dir, agenttest.Name)
	d.expect(t, 0, "env", "create", "--key", "demo", "--backend", "scripted")
	const kinds = "--interactions=question,plan"

	t.Run("from standard input, until that ends", func(t *testing.T) {
		script := "todo +read, >\x1b[2Jwrite\nquestion Who?\nplan A\nplan B\nquestion And?\nplan C"
		p := d.cli(t, "2\n2.5\n3\ndocs, 2\n\nAda\ny\n"+"c\n\nshorter\n"+"y\n1\n", "run", "demo", kinds, script)
		testkit.Equal(t, "exit status", p.wait(t), 0)
		testkit.Equal(t, "output", p.stdout.String(),
			`[accept {"colour":"green","count":3,"extras":["docs","tests"],"name":"Ada","sure":true}]`+
				`[rejected: shorter][auto][decline][rejected]`)
		testkit.Contains(t, "the prompts", p.stderr.String(), "[x] read", "must be a whole number", "is required")
		testkit.Equal(t, "an escape reached the terminal", strings.Contains(p.stderr.String(), "\x1b"), false)
	})

	t.Run("a script gets neither kind unless it asks, and --yes widens nothing", func(t *testing.T) {
		p := d.expect(t, 0, "run", "demo", "question Who?")
		testkit.Contains(t, "the warning", p.stderr.String(), "interactions.question")
		testkit.Equal(t, "output", d.printed(t, "run", "demo", "--yes", kinds, "plan A"), "[manual]")
	})

	t.Run("from another shell", func(t *testing.T) {
		run := d.printed(t, "run", "demo", "--detach", kinds, "--interaction-timeout", "1h", "question Who?\nplan A\nplan B")
		question := d.AwaitRequest(t, run, 1)
		testkit.Equal(t, "timeout", question.Timeout, 3_600_000)
		testkit.Contains(t, "the list", d.printed(t, "respond", run), question.ID+"  Who?", "name= Name", "NAME=VALUE")
		testkit.Contains(t, "the running turns", d.printed(t, "turns", "--status", "running"), run)
		for _, answer := range []string{"count=2", "nickname=Ada", "allow", "name=Ada count=many"} {
			d.expect(t, 1, append([]string{"respond", run, question.ID}, strings.Fields(answer)...)...)
		}
		for _, word := range []string{"yes", "accept"} {
			testkit.Contains(t, "the refusal", d.expect(t, 1, "respond", run, question.ID, word).stderr.String(), "takes NAME=VALUE")
		}
		d.expect(t, 0, "respond", run, question.ID, "name=A=a", "extras=docs,types")
		plan := d.AwaitRequest(t, run, 2)
		d.expect(t, 0, "respond", run, question.ID, "name=A=a", "extras=docs,types")
		d.expect(t, 1, "respond", run, plan.ID, "feedback=")
		d.expect(t, 0, "respond", run, plan.ID, "feedback=more tests")
		d.expect(t, 0, "respond", run, d.AwaitRequest(t, run, 3).ID, "approve", "mode=auto")
		testkit.Equal(t, "output", d.printed(t, "tail", run),
			`[accept {"extras":["docs","types"],"name":"A=a"}][rejected: more tests][auto]`)
		d.expect(t, 1, "respond", run, "ask-0", "decline")
	})

	t.Run("an interrupt with an attachment", func(t *testing.T) {
		run := d.printed(t, "run", "demo", "--detach", kinds, "question Who?")
		d.AwaitRequest(t, run, 1)
		notes := writeFile(t, filepath.Join(t.TempDir(), "notes.txt"), []byte("remember the quince"))
		d.expect(t, 1, "run", "demo", "--interrupt", "--attach", notes+".missing", "blocks")
		testkit.Contains(t, "what the agent got", d.printed(t, "run", "demo", "--interrupt", "--attach", notes, "blocks"), "notes.txt")
		_, result := d.Finish(t, run)
		testkit.Equal(t, "reason", result.Reason, contract.ReasonSuperseded)
		testkit.Contains(t, "the cause", d.expect(t, 130, "tail", run).stderr.String(), "interrupted this one)")

		url := fmt.Sprintf("attachment:%x", sha256.Sum256([]byte("remember the quince")))
		testkit.Contains(t, "the list", d.printed(t, "attachment", "ls", "demo"), url, "notes.txt")
		testkit.Contains(t, "the refusal", d.expect(t, 1, "attachment", "rm", "demo", url, "notes.txt").stderr.String(), "attachment ls")
		testkit.Equal(t, "its content", d.printed(t, "attachment", "get", "demo", url), "remember the quince")
		d.expect(t, 0, "attachment", "rm", "demo", url)
		testkit.Equal(t, "what is left", d.printed(t, "attachment", "ls", "demo", "--json"), `{"attachments":[]}`)
		d.expect(t, 1, "attachment", "get", "demo", url)
	})
}
