//go:build integration || e2e

package programs

import (
	"regexp"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestCommandLineWithAnAgent(t *testing.T) {
	t.Parallel()
	d := startDev(t, "--agent", "scripted="+agenttest.Name+" resume")
	sandboxtest.InstallSelf(t, d.dir, agenttest.Name)
	testkit.Equal(t, "profile put", d.cli(t, "\ufeff{\r\n\"model\": {\"default\": \"m\"}}\r\n", "profile", "put", "p").wait(t), 0)
	d.expect(t, 0, "env", "create", "--key", "demo", "--backend", "scripted", "--profile", "p", "--billing-owner", d.Tenant)

	t.Run("prompts are answered from standard input, and denied after its end", func(t *testing.T) {
		p := d.cli(t, "\ufeffY\r\nwhat?\r\nn\r\ns\r\n", "run", "demo", "--turn-id", "t", "ask a\nask b\nask c\nask c\nask d")
		const want = "[allowed][rejected][allowed][allowed][rejected]"
		testkit.Equal(t, "exit status", p.wait(t), 0)
		testkit.Equal(t, "output", p.stdout.String(), want)
		testkit.Equal(t, "prompts", strings.Count(p.stderr.String(), "[y]es"), 4)

		p = d.expect(t, 0, "run", "demo", "--turn-id", "t", "ask a\nask b\nask c\nask c\nask d")
		testkit.Equal(t, "a repeat, which asks nothing", p.stdout.String()+regexp.MustCompile(`Allow`).FindString(p.stderr.String()), want)
		testkit.Equal(t, "the next turn", d.expect(t, 0, "run", "demo", "--yes", "history\nask", "e").stdout.String(), "1[allowed]")
	})

	t.Run("a prompt gives way to an answer from elsewhere", func(t *testing.T) {
		cmd := command(t, map[string]string{"AGENTMESH_DATA": d.dir}, "agentmesh", "run", "demo", "ask \x1b[2Jx")
		keyboard, err := cmd.StdinPipe()
		testkit.Must(t, err)
		defer keyboard.Close()
		p := start(t, cmd).awaitOutput(t, "[y]es")
		run := regexp.MustCompile(`run_\w+`).FindString(p.stderr.String())
		request := strings.Fields(d.expect(t, 0, "respond", run).stdout.String())[0]
		d.expect(t, 0, "respond", run, request, "allow")
		d.expect(t, 1, "respond", run, request, "deny")
		testkit.Equal(t, "exit status", p.wait(t), 0)
		testkit.Equal(t, "output", p.stdout.String(), "[allowed]")
		testkit.Equal(t, "an escape reached the terminal", strings.Contains(p.stderr.String(), "\x1b"), false)
	})

	usage := d.expect(t, 0, "usage", "demo").stdout.String()
	testkit.Equal(t, "usage", len(regexp.MustCompile(`dev +m +100 +0 +7\n`).FindAllString(usage, -1)), 3)
	summary := d.expect(t, 0, "usage", "summary", "--group-by", "model").stdout.String()
	testkit.Equal(t, "the summary "+summary, regexp.MustCompile(`\nm +\d+ +\d+ +300 +0 +21 `).MatchString(summary), true)
	testkit.Equal(t, "validate", d.cli(t, `{"tools":{"bash":false}}`, "profile", "validate").wait(t), 1)
}
