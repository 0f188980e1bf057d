//go:build integration || e2e

package programs

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/internal/app/deploy"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// deployment is a directory that "agentmesh init" has written, and its processes.
type deployment struct {
	dir, data string
	variables map[string]string
	nodes     []*process
	roles     map[string]*process
}

// agentmesh runs the command line, which must exit with the given status, and returns what it printed.
func agentmesh(t *testing.T, variables map[string]string, status int, args ...string) string {
	t.Helper()
	p := start(t, command(t, variables, "agentmesh", args...))
	testkit.Equal(t, strings.Join(args, " "), p.wait(t), status)
	if status != 0 {
		return p.stdout.String() + p.stderr.String()
	}
	return p.stdout.String()
}

// sourced returns the variables that a shell gets from a text.
func sourced(t *testing.T, text string) map[string]string {
	shell := exec.Command("sh", "-c", "set -a; "+text+"\nenv")
	shell.Env = []string{}
	output, err := shell.Output()
	testkit.Must(t, err)
	variables := map[string]string{}
	for line := range strings.Lines(string(output)) {
		if name, value, _ := strings.Cut(strings.TrimSpace(line), "="); strings.HasPrefix(name, "AGENTMESH_") {
			variables[name] = value
		}
	}
	return variables
}

func newDeployment(t *testing.T, nodes int) *deployment {
	d := &deployment{dir: t.TempDir() + "/a deployment", data: sandboxtest.Dir(t), roles: map[string]*process{}}
	var addresses []string
	for range nodes {
		const routePortDistance = 2000
		addresses = append(addresses, fmt.Sprint("127.0.0.1:", testkit.ReservePort(t, routePortDistance)))
	}
	agentmesh(t, nil, 0, "init", d.dir, "--nodes", strings.Join(addresses, ","))
	provider := sandboxtest.Provider(t, d.data).Describe().Name
	d.variables = sourced(t, ". '"+d.dir+"/"+deploy.EnvFile+"'")
	maps.Copy(d.variables, map[string]string{
		"AGENTMESH_DATA": d.data, "AGENTMESH_PROVIDER": provider, "AGENTMESH_DEFAULT_PROVIDER": provider, "AGENTMESH_LOG_SHARDS": "2",
		"AGENTMESH_HTTP_PORT": fmt.Sprint(testkit.ReservePort(t)), "AGENTMESH_ADMIN_ADDR": "127.0.0.1:0", "AGENTMESH_HEARTBEAT": "1s",
	})
	d.startNodes(t, nodes)
	return d
}

func (d *deployment) startNodes(t *testing.T, count int) {
	d.nodes = nil
	for i := range count {
		d.nodes = append(d.nodes, start(t, command(t, nil, "nats-server", "-c", fmt.Sprintf("%s/nats/node-%d.conf", d.dir, i+1))))
	}
}

var roles = []string{"coordinator", "adapter-worker", "bridge"}

func (d *deployment) startRoles(t *testing.T) {
	for _, name := range roles {
		d.roles[name] = start(t, command(t, d.variables, name))
	}
	for _, p := range d.roles {
		p.awaitOutput(t, "is ready")
	}
}

func (p *process) stop(t *testing.T) {
	t.Helper()
	p.signal(t, syscall.SIGTERM)
	testkit.Equal(t, "exit status after SIGTERM", p.wait(t), 0)
}

func (d *deployment) operate(t *testing.T, args ...string) string {
	t.Helper()
	return agentmesh(t, nil, 0, append(args, "--dir", d.dir)...)
}

func (d *deployment) httpURL() string {
	return "http://127.0.0.1:" + d.variables["AGENTMESH_HTTP_PORT"]
}

// admin returns the status and body of one of a program's admin pages.
func (p *process) admin(t *testing.T, path string) (int, string) {
	t.Helper()
	response, err := http.Get("http://" + p.find(t, `"admin":"([^"]+)"`) + path)
	testkit.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	testkit.Must(t, err)
	return response.StatusCode, string(body)
}
