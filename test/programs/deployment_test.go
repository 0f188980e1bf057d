//go:build integration || e2e

package programs

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func (p *process) find(t *testing.T, pattern string) string {
	t.Helper()
	var match []string
	testkit.Eventually(t, fmt.Sprintf("%v says %s", p.cmd.Args, pattern), func() bool {
		match = regexp.MustCompile(pattern).FindStringSubmatch(p.stderr.String())
		return match != nil
	})
	return match[1]
}

func TestSeparateProgramsOnTheShippedConfiguration(t *testing.T) {
	t.Parallel()
	conf, err := filepath.Abs("../../nats.conf")
	testkit.Must(t, err)
	secrets := map[string]string{"NATS_MESH_PASSWORD": "p1e5", "NATS_DEV_PASSWORD": "p22k", "NATS_STORE_KEY": "k0123456789abcdef"}
	for name := range secrets {
		lacking := maps.Clone(secrets)
		delete(lacking, name)
		refused := start(t, command(t, lacking, "nats-server", "-c", conf, "--port", "-1")).awaitOutput(t, name)
		testkit.Equal(t, "exit status without "+name, refused.wait(t), 1)
	}
	server := start(t, command(t, secrets, "nats-server", "-c", conf, "--port", "-1")).awaitOutput(t, "Server is ready")
	address := server.find(t, `client connections on (\S+)`)
	dir := sandboxtest.Dir(t)
	provider := sandboxtest.Provider(t, dir).Describe().Name
	variables := map[string]string{
		"AGENTMESH_NATS_URL": "nats://mesh:p1e5@" + address, "AGENTMESH_KEY": meshtest.Key + "\r",
		"AGENTMESH_TOKENS": "dev:" + meshtest.Token("dev"), "AGENTMESH_HTTP_PORT": fmt.Sprint(testkit.ReservePort(t)),
		"AGENTMESH_DATA": dir, "AGENTMESH_PROVIDER": provider, "AGENTMESH_DEFAULT_PROVIDER": provider,
	}
	// All at once, so that they race to create the streams and the keyring.
	running := map[string]*process{}
	for _, name := range []string{"coordinator", "adapter-worker", "bridge"} {
		running[name] = start(t, command(t, variables, name))
	}
	for _, p := range running {
		p.awaitOutput(t, "is ready")
	}
	httpURL := running["bridge"].find(t, `"url":"([^"]+)"`)
	u := meshtest.NewUser(t, "dev", "nats://dev:p22k@"+address, httpURL, meshtest.Token("dev"))

	id := u.NewEnvironment(t)
	run := u.Start(t, id, contract.TurnInput{Prompt: "echo one; " + meshtest.Gate("go") + "; echo two"})
	overNATS := start(t, command(t, nil, "agentmesh", "tail", run, "--url", "nats://dev:p22k@"+address)).awaitOutput(t, "one")
	overHTTP := start(t, command(t, nil, "agentmesh", "tail", run, "--url", httpURL, "--token", u.Token)).awaitOutput(t, "one")
	for _, name := range []string{"coordinator", "bridge"} {
		running[name].kill(t)
		running[name] = start(t, command(t, variables, name))
	}
	testkit.Must(t, u.OverHTTP(t).WriteFile(testkit.Context(t), id, "go", nil))
	for _, tail := range []*process{overNATS, overHTTP} {
		testkit.Equal(t, "exit status", tail.wait(t), 0)
		testkit.Equal(t, "output", tail.stdout.String(), "one\ntwo\n")
	}

	for says, wrong := range map[string]map[string]string{
		"wrong deployment key":         {"AGENTMESH_KEY": strings.ToUpper(meshtest.Key)},
		"refused the credentials":      {"AGENTMESH_NATS_URL": "nats://mesh:hunter2@" + address},
		"URL is malformed":             {"AGENTMESH_NATS_URL": "nats://mesh:hunter2%@" + address},
		"set AGENTMESH_NATS_URL":       {"AGENTMESH_NATS_URL": ""},
		"AGENTMESH_CREATE_WAIT is not": {"AGENTMESH_CREATE_WAIT": "soon"},
		"JetStream is not enabled":     {"AGENTMESH_NATS_URL": "nats://dev:p22k@" + address},
	} {
		merged := maps.Clone(variables)
		maps.Copy(merged, wrong)
		p := start(t, command(t, merged, "coordinator")).awaitOutput(t, says)
		if p.wait(t) == 0 || strings.Contains(p.stderr.String(), "hunter2") {
			t.Errorf("it succeeded, or showed the password: %s", p.stderr.String())
		}
	}
	for name, p := range running {
		p.awaitOutput(t, "is ready").signal(t, syscall.SIGTERM)
		testkit.Equal(t, "exit status of "+name, p.wait(t), 0)
	}
}

func TestDevKeepsItsDirectory(t *testing.T) {
	t.Parallel()
	d := startDev(t)
	file, err := os.Stat(filepath.Join(d.dir, "dev.json"))
	testkit.Must(t, err)
	testkit.Equal(t, "mode of dev.json", file.Mode(), 0o600)
	first, err := d.SendCreate(t, `{"input":{"idempotencyKey":"k"}}`)
	testkit.Must(t, err)

	rival := start(t, command(t, nil, "agentmesh", "dev", "--data", d.dir)).awaitOutput(t, "another dev is running")
	testkit.Equal(t, "exit status of a second dev", rival.wait(t), 1)
	taken := d.info.HTTPURL[strings.LastIndexByte(d.info.HTTPURL, ':')+1:]
	start(t, command(t, nil, "agentmesh", "dev", "--http-port", taken)).awaitOutput(t, "choose another port with --http-port")

	d.signal(t, syscall.SIGINT)
	testkit.Equal(t, "exit status", d.wait(t), 0)
	d.cli(t, "", "env", "ls").awaitOutput(t, "no dev mesh is running")
	d.run(t)
	again, err := d.Create(testkit.Context(t), contract.CreateRequest{Input: contract.CreateInput{IdempotencyKey: "k"}})
	testkit.Must(t, err)
	meshtest.SameEnvironment(t, again.Environment, first.Environment)
}
