//go:build integration || e2e

package programs

import (
	"encoding/json"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// expect runs the command line to its end, checks its exit status, and returns it.
func (d *devMesh) expect(t *testing.T, status int, args ...string) *process {
	t.Helper()
	p := d.cli(t, "", args...)
	testkit.Equal(t, strings.Join(args, " "), p.wait(t), status)
	return p
}

// conformance runs the whole suite, which is dozens of tests in one process, and returns its report.
func (d *devMesh) conformance(t *testing.T, provider string) string {
	t.Helper()
	p := d.cli(t, "", "conformance", "--provider", provider)
	testkit.Equal(t, "exit status of the suite", p.waitUpTo(t, 5*testkit.Timeout), 0)
	return p.stdout.String()
}

func TestCommandLine(t *testing.T) {
	t.Parallel()
	d := startDev(t)
	id := d.printed(t, "env", "create", "--key", "demo", "--name", "a\x1b[2Jb", "--env", "A=1=2", "--metadata", "team=x")

	t.Run("create replays, from flags or from a file", func(t *testing.T) {
		input := "\ufeff{\r\n\"metadata\":{\"team\":\"x\"},\"env\":{\"A\":\"1=2\"}}\r\n"
		p := d.cli(t, input, "env", "create", "--json", "--key", "demo", "--name", "a\x1b[2Jb", "--input", "-")
		testkit.Equal(t, "exit status", p.wait(t), 0)
		var reply contract.CreateReply
		testkit.Must(t, json.Unmarshal([]byte(p.stdout.String()), &reply))
		testkit.Equal(t, "reply", reply.Environment.ID+" "+string(reply.Creation), id+" replayed")

		var refused contract.ErrorBody
		testkit.Must(t, json.Unmarshal([]byte(d.expect(t, 1, "env", "create", "--json", "--key", "demo").stderr.String()), &refused))
		testkit.Refused(t, refused.Error, contract.IdempotencyConflict)
		d.expect(t, 1, "env", "create", "--key", "")
	})

	t.Run("text stays text", func(t *testing.T) {
		for _, args := range [][]string{{"env", "ls"}, {"env", "get", id}} {
			if out := d.expect(t, 0, args...).stdout.String(); !strings.Contains(out, id) || strings.Contains(out, "\x1b") {
				t.Errorf("%v printed %q", args, out)
			}
		}
		out := d.expect(t, 0, "env", "exec", "demo", "--", "printf", "%s|", "a b", "$A", "it's", "", "; ls").stdout.String()
		testkit.Equal(t, "several arguments", out, "a b|$A|it's||; ls|")
		testkit.Equal(t, "one argument", d.expect(t, 5, "env", "exec", id, "echo $A; exit 5").stdout.String(), "1=2\n")
	})

	t.Run("run exits with the turn's status", func(t *testing.T) {
		testkit.Equal(t, "write", d.cli(t, "echo out; echo err >&2; echo ran >> runs; exit 3", "env", "write", "demo", "t.sh").wait(t), 0)
		for range 2 {
			p := d.expect(t, 3, "run", "demo", "--turn-id", "t", "sh t.sh")
			got := []bool{p.stdout.String() == "out\n", strings.HasSuffix(p.stderr.String(), "\nerr\n")}
			testkit.Equal(t, "streams", got, []bool{true, true})
		}
		testkit.Equal(t, "runs", d.expect(t, 0, "env", "read", "demo", "runs").stdout.String(), "ran\n")
		d.expect(t, 124, "run", "demo", "--timeout", "50ms", "sleep 600")

		lines := strings.Split(strings.TrimSpace(d.expect(t, 0, "run", "--json", "demo", "echo hi").stdout.String()), "\n")
		var log meshtest.Transcript
		testkit.Must(t, json.Unmarshal([]byte("["+strings.Join(lines[1:], ",")+"]"), &log))
		testkit.Equal(t, "text", log.Result(t).Text, "hi\n")
	})

	t.Run("Ctrl-C detaches, and says how to resume or stop", func(t *testing.T) {
		p := d.cli(t, "", "run", "demo", "echo one; "+meshtest.Gate("go")+"; echo two; sleep 600").awaitOutput(t, "one")
		p.signal(t, syscall.SIGINT)
		testkit.Equal(t, "exit status", p.wait(t), 130)
		d.Shell(t, id, "touch go")
		tail := d.cli(t, "", strings.Fields(p.find(t, `Resume: agentmesh (.*)`))...).awaitOutput(t, "two")
		d.expect(t, 0, strings.Fields(p.find(t, `Stop: +agentmesh (.*)`))...)
		testkit.Equal(t, "exit status of tail", tail.wait(t), 130)
		testkit.Equal(t, "output of tail", tail.stdout.String(), "two\n")
	})

	t.Run("a secret as an editor saves it", func(t *testing.T) {
		for name, saved := range map[string]string{"TOKEN": "\ufeffabc\r\n", "KEY": "line 1\nline 2\n"} {
			testkit.Equal(t, "put", d.cli(t, saved, "secret", "put", name).wait(t), 0)
		}
		d.expect(t, 0, "env", "create", "--key", "secretive", "--secret", "TOKEN", "--secret", "KEY")
		values := d.expect(t, 0, "env", "exec", "secretive", `printf '%s|' "$TOKEN" "$KEY"`).stdout.String()
		testkit.Equal(t, "values", values, "abc|line 1\nline 2\n|")
		d.expect(t, 0, "env", "rm", "secretive")
		d.expect(t, 0, "secret", "rm", "TOKEN")
		listed := d.expect(t, 0, "secret", "ls").stdout.String()
		testkit.Equal(t, "names", regexp.MustCompile(`TOKEN|KEY`).FindAllString(listed, -1), []string{"KEY"})
	})

	t.Run("a failed create is found, inspected and retried", func(t *testing.T) {
		d.expect(t, 1, "env", "create", "--key", "Flaky", "--env", "A=hidden", "--setup", "echo no luck >&2; exit 1")
		ids := func(args ...string) []string {
			return regexp.MustCompile(`env_\w+`).FindAllString(d.expect(t, 0, args...).stdout.String(), -1)
		}
		found := ids("env", "ls", "--search", "fLAK")
		testkit.Equal(t, "newest first", ids("env", "ls", "--newest-first"), append(found, id))
		settings := strings.Fields(d.expect(t, 0, "env", "settings", "Flaky").stdout.String())
		testkit.Equal(t, "settings", settings, []string{"variables", "A", "snapshots", "true"})
		d.expect(t, 1, "env", "retry", "Flaky").awaitOutput(t, "no luck")
		testkit.Equal(t, "a retry of one that runs", ids("env", "retry", "demo"), []string{id})
		d.expect(t, 0, "env", "rm", "Flaky")
	})

	t.Run("a budget is shown, changed and lifted", func(t *testing.T) {
		d.expect(t, 0, "env", "create", "--key", "thrifty", "--max-tokens", "500")
		budget := func(flags ...string) contract.Budget {
			var reply contract.BudgetReply
			printed := d.printed(t, append([]string{"env", "budget", "--json", "thrifty"}, flags...)...)
			testkit.Must(t, json.Unmarshal([]byte(printed), &reply))
			return reply.Budget
		}
		testkit.Equal(t, "from the create", budget(), contract.Budget{MaxTokens: 500})
		testkit.Equal(t, "with another limit", budget("--max-model-calls", "3"), contract.Budget{MaxTokens: 500, MaxModelCalls: 3})
		testkit.Equal(t, "lifted", budget("--max-model-calls", "0", "--max-tokens", "0"), contract.Budget{})
		d.expect(t, 0, "env", "rm", "thrifty")
	})

	t.Run("mistakes", func(t *testing.T) {
		for _, args := range [][]string{{"env", "craete"}, {"run", "demo"}, {"env", "ls", "--colour"}, {"dance"}} {
			d.expect(t, 2, args...)
		}
		d.expect(t, 1, "run", "nowhere", "true").awaitOutput(t, "agentmesh env ls")
	})

	testkit.Equal(t, "rm", d.expect(t, 0, "env", "rm", "demo").stdout.String(), id+" destroyed\n")
	testkit.Equal(t, "ls", regexp.MustCompile(`env_\w+`).FindString(d.expect(t, 0, "env", "ls").stdout.String()), "")
}

func TestCreateSaysWhatItWaitsFor(t *testing.T) {
	t.Parallel()
	d := startDev(t, "--no-worker")
	p := d.cli(t, "", "env", "create").awaitOutput(t, "waiting for a worker")
	d.startWorker(t, "adapter-worker", d.dir)
	testkit.Equal(t, "exit status", p.wait(t), 0)
}

func TestDigestCommandPassesTheVectors(t *testing.T) {
	t.Parallel()
	var vectors struct {
		Cases []struct{ Name, InputJSON, Digest string }
	}
	file, err := os.ReadFile("../../testdata/vectors/create-digest.json")
	testkit.Must(t, err)
	testkit.Must(t, json.Unmarshal(file, &vectors))
	if len(vectors.Cases) == 0 {
		t.Fatal("the vector file has no cases")
	}
	for _, c := range vectors.Cases {
		cmd := command(t, nil, "agentmesh", "digest")
		cmd.Stdin = strings.NewReader(c.InputJSON)
		out, err := cmd.Output()
		if strings.TrimSpace(string(out)) != c.Digest || (err == nil) != (c.Digest != "") {
			t.Errorf("%s: got %q, %v", c.Name, out, err)
		}
	}
}
