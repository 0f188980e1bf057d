//go:build e2e

package docs

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/modeltest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

var (
	environmentID = regexp.MustCompile(`env_\w+`)
	consoleLink   = regexp.MustCompile(`http://\S+#token=\S+`)
	takeBack      = regexp.MustCompile(`agentmesh snapshot restore .*`)
	testLine      = regexp.MustCompile(`(?m)^test \d+ passed$`)
)

// It needs bash, git, make, Node, Chromium, the Python in .tools, and opencode in the directory AGENTMESH_TEST_AGENTS.
func TestE2EPagesWorkAsWritten(t *testing.T) {
	origin := snapshot(t)
	t.Run("README", func(t *testing.T) {
		t.Parallel()
		followReadme(t, newReader(t, origin, "README.md"))
	})
	t.Run("tutorial", func(t *testing.T) {
		t.Parallel()
		followTutorial(t, newReader(t, origin, "docs/tutorial.md"))
	})
	t.Run("work that lasts", func(t *testing.T) {
		t.Parallel()
		followLasting(t, newReader(t, origin, "docs/guides/lasting.md"))
	})
}

func followReadme(t *testing.T, r *reader) {
	r.open("git clone " + cloneURL).finish(0)
	r.enterClone()

	makeRun, makeTest, _ := strings.Cut(r.take("sh", "make run"), "\n")
	mesh := r.open(makeRun).await("…agentmesh is ready…")
	// CI runs "make test" in a step of its own, so a dry run is enough here.
	r.open(makeTest, "MAKEFLAGS=n").await("…go test…").finish(0)

	turn := r.start("bin/agentmesh env create").await("…test 2 passed…")
	mesh.stop(syscall.SIGKILL)
	testkit.Equal(t, "the turn had ended before the kill", turn.shows("…test 20 passed…"), false)
	r.open(makeRun).await("…agentmesh is ready…")

	var want []string
	for n := 1; n <= 20; n++ {
		want = append(want, fmt.Sprintf("test %d passed", n))
	}
	testkit.Equal(t, "the output through the restart", testLine.FindAllString(turn.finish(0), -1), want)
	repeated := r.open(turn.script).await("…replayed: run_…").finish(0)
	testkit.Equal(t, "the output of a repeat", testLine.FindAllString(repeated, -1), want)

	// This Python has the client's dependencies. TestE2EArchiveInstalls tests the installing.
	python, err := filepath.Abs(root + "/.tools/python/bin/python")
	testkit.Must(t, err)
	lines := r.take("python", "from agentmesh import")
	printed := r.open(`"$PYTHON" -c "$CODE"`, "PYTHON="+python, "CODE="+lines, "PYTHONPATH=sdk/python/src").finish(0)
	testkit.Equal(t, "the output of the Python lines", strings.TrimSpace(printed), "hello from Linux")
}

func followTutorial(t *testing.T, r *reader) {
	greet := modeltest.Use("write", `{"filePath":"/workspace/hello.txt","content":"Good morning"}`)
	model := modeltest.Start(t, greet, modeltest.Say("Done."))
	r.env = append(r.env, "AGENTMESH_EGRESS_ALLOW_PRIVATE="+strings.TrimPrefix(model.URL, "http://"))

	// Step 1.
	r.run("git clone " + cloneURL + "\ncd agentmesh")
	r.enterClone()
	mesh := r.start("make run").awaitShown()

	// Steps 2 to 4.
	created := environmentID.FindString(r.run("bin/agentmesh env create"))
	testkit.Equal(t, "the environment of a repeat", environmentID.FindString(r.run("bin/agentmesh env create")), created)
	r.start("bin/agentmesh env create").finish(1)
	r.run("bin/agentmesh run")
	r.run("bin/agentmesh run")
	r.run("agents=")

	// Steps 5 and 6. The browser prints a line when it is time to stop the mesh, and another when it is time to start it.
	script, err := filepath.Abs("tutorial.ts")
	testkit.Must(t, err)
	browser := r.open(`node "$SCRIPT"`, "SCRIPT="+script,
		"LINK="+consoleLink.FindString(mesh.output()), "PROMPT="+r.take("sh prompt", ""),
		"CHROMIUM="+os.Getenv("CHROMIUM"), "SCREENSHOTS="+os.Getenv("SCREENSHOTS"))
	browser.await("…The steps are appearing.…")
	mesh.stop(syscall.SIGINT)
	browser.await("…The mesh is not answering.…")
	mesh = r.start("make run").awaitShown()
	browser.finish(0)
	r.run("bin/agentmesh env read")

	// Step 7.
	r.run("bin/agentmesh diff")
	r.run("bin/agentmesh undo")

	// Step 8. The install finds its package already downloaded, and the variables point the agent at the scripted model.
	agents := os.Getenv("AGENTMESH_TEST_AGENTS")
	if agents == "" {
		t.Fatal("AGENTMESH_TEST_AGENTS is not set; run: make test-e2e")
	}
	const linkOrCopy = `mkdir -p "$TO"; cp -al "$FROM"/opencode@* "$TO" || cp -af "$FROM"/opencode@* "$TO"`
	r.open(linkOrCopy, "FROM="+agents+"/packages", "TO="+r.data+"/agents/packages").finish(0)
	r.run("bin/agentmesh agent install", "ANTHROPIC_API_KEY=key-of-the-scripted-model")
	output := r.run("bin/agentmesh env create",
		"AGENTMESH_ENV_CREATE_MODEL_URL="+model.URL, "AGENTMESH_ENV_CREATE_MODEL_SECRET=ANTHROPIC_API_KEY")
	testkit.Equal(t, "hello.txt has the greeting", strings.HasSuffix(output, "Good morning"), true)
	testkit.Equal(t, "the key that the model got", model.Requests()[0].Header.Get("X-Api-Key"), "key-of-the-scripted-model")

	// Step 9.
	r.run("bin/agentmesh env rm")
	mesh.stop(syscall.SIGINT)
}

// followLasting also tries what the guide says between its blocks.
func followLasting(t *testing.T, r *reader) {
	r.env = append(r.env, "PATH="+filepath.Join(r.origin, "bin")+":"+os.Getenv("PATH"))
	mesh := r.open("agentmesh dev").await("…agentmesh is ready…")
	output := func(script string) string { return strings.TrimSpace(r.open(script).finish(0)) }

	r.run("agentmesh env create")
	r.run("agentmesh run")
	testkit.Equal(t, "a patched clone", output("echo one >notes.txt; agentmesh diff notes | git apply; cat notes.txt"), "one\ntwo")
	r.run("agentmesh run")
	output(takeBack.FindString(r.run("agentmesh undo")))
	testkit.Equal(t, "the file after an undo is taken back", output("agentmesh env read notes notes.txt"), "one\ntwo")
	// One turn is cancelled while it runs, and another in the queue behind it. Neither has changed a file.
	output(`running=$(agentmesh run -d --session s notes 'echo begun; sleep 600')
		{ agentmesh tail $running || true; } | { read -r; agentmesh cancel $(agentmesh run -d --session s notes true)
			agentmesh cancel $running; cat; }
		agentmesh undo notes`)
	testkit.Equal(t, "the file after a further undo", output("agentmesh env read notes notes.txt"), "one")

	r.run("agentmesh env create")
	r.open("agentmesh env create --setup 'echo no luck; exit 3'").await("…status 3…no luck…").finish(1)

	// Of two environments that prune has listed, one is used before the answer comes.
	output("for key in used unused; do agentmesh env create --key $key --setup 'sleep 600 &'; agentmesh env stop $key; done")
	r.open("agentmesh env prune --unused 0s </dev/null").await("…nothing was changed…").finish(1)
	prune := r.open("mkfifo answer; agentmesh env prune --unused 0s <>answer").await("…Destroy these (2)…")
	output("agentmesh env exec used true; agentmesh env stop used; echo y >answer")
	prune.finish(0)
	testkit.Equal(t, "what prune has left", output("agentmesh env ls | grep -ow 'used\\|unused'"), "used")

	r.run("agentmesh env prune")
	mesh.stop(syscall.SIGINT)
}
