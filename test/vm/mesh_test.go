//go:build vm

package vm

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/natsx/natsio"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
)

const tenant = "acme"

// adminPorts has the port of each role's health check.
var adminPorts = map[string]int{"coordinator": 9090, "adapter-worker": 9091, "bridge": 9092}

// mesh is a guest whose systemd runs a whole mesh, and a tenant's access to that. The access outlasts a reboot.
type mesh struct {
	*guest
	meshtest.User
}

// newMesh boots a guest, and installs a mesh in it with the commands of the operator's docs. The worker's flags are given by
// their names without dashes. There is one NATS node, because the heartbeats of three would use up an emulated CPU.
func newMesh(t *testing.T, workerFlags map[string]string, cores ...string) *mesh {
	t.Helper()
	m := &mesh{guest: newGuest(t, cores...)}
	m.run(t, "tar -xf /dev/vdb")
	m.run(t, documented(t, "cluster.md", "1. Get the programs"))
	m.run(t, "install bin/nats-server /usr/local/bin; rm -r bin")
	m.run(t, regexp.MustCompile(`--nodes \S+`).ReplaceAllString(documented(t, "cluster.md", "2. Write the configuration"), "--nodes guest"))
	m.run(t, documented(t, "cluster.md", "3. Copy the files"))
	for role, port := range adminPorts {
		m.setFlags(t, role, map[string]string{"admin-addr": fmt.Sprint("127.0.0.1:", port)})
	}
	m.setFlags(t, "bridge", map[string]string{"http-host": "0.0.0.0"})
	m.setFlags(t, "adapter-worker", workerFlags)
	m.run(t, documented(t, "cluster.md", "4. Start it"))
	m.awaitReady(t)
	m.connectAs(t, m.run(t, documented(t, "tenants.md", "Add a tenant")))
	m.run(t, "sync") // A power cut is to find the mesh installed.
	return m
}

// documented returns the first block of commands below a heading in the operator's docs.
func documented(t *testing.T, page, heading string) string {
	t.Helper()
	text, err := os.ReadFile(repository + "/docs/operating/" + page)
	testkit.Must(t, err)
	match := regexp.MustCompile("(?s)## " + regexp.QuoteMeta(heading) + "\n.*?```sh\n(.*?)```").FindSubmatch(text)
	if match == nil {
		t.Fatalf("%s has no commands below %q", page, heading)
	}
	return string(match[1])
}

// setFlags gives a role flags, from its next start on.
func (m *mesh) setFlags(t *testing.T, role string, flags map[string]string) {
	t.Helper()
	for name, value := range flags {
		line := program.Variable(name) + "=" + shellword.Quote(value)
		m.run(t, "echo "+shellword.Quote(line)+" >>/etc/agentmesh/mesh/"+role+".env")
	}
}

// awaitReady waits until every role says that it is ready.
func (m *mesh) awaitReady(t *testing.T) {
	t.Helper()
	deadline := time.Now().Add(guestTimeout)
	for role, port := range adminPorts {
		check := fmt.Sprintf("curl -fsS --max-time 10 http://127.0.0.1:%d/readyz", port)
		for _, err := m.try(check); err != nil; _, err = m.try(check) {
			if time.Now().After(deadline) {
				t.Fatalf("the %s did not get ready: %v", role, err)
			}
			time.Sleep(2 * time.Second) // Each check takes CPU from the roles.
		}
	}
}

// powerOn boots a guest that is off, and waits until its mesh serves the tenant again.
func (m *mesh) powerOn(t *testing.T) {
	t.Helper()
	m.boot(t)
	m.awaitReady(t)
	testkit.Eventually(t, "the tenant is connected", m.Conn.IsConnected)
}

// connectAs connects the tenant whose variables "agentmesh tenant add" has printed.
func (m *mesh) connectAs(t *testing.T, variables string) {
	t.Helper()
	values := strings.Fields(m.run(t, variables+"\necho $AGENTMESH_URL $AGENTMESH_TOKEN"))
	natsURL, err := url.Parse(values[0])
	testkit.Must(t, err)
	trusted := &tls.Config{ServerName: natsURL.Hostname(), RootCAs: x509.NewCertPool()}
	trusted.RootCAs.AppendCertsFromPEM([]byte(m.run(t, "cat /etc/agentmesh/ca.pem")))
	natsURL.Host = m.address(natsPort)
	// An address that the node announces means nothing outside the guest.
	options := append(natsio.ReconnectOptions("test"), nats.IgnoreDiscoveredServers(), nats.Secure(trusted), nats.Timeout(20*time.Second))
	conn, err := nats.Connect(natsURL.String(), options...)
	testkit.Must(t, err)
	t.Cleanup(conn.Close)
	m.User = meshtest.User{Tenant: tenant, Conn: conn, HTTPURL: "http://" + m.address(bridgePort), Token: values[1]}
	m.Client, err = client.New(client.Config{Conn: conn, Tenant: tenant, BridgeURL: m.HTTPURL, Token: m.Token})
	testkit.Must(t, err)
}

// awaitLoss waits until the mesh has noticed that an environment's sandbox did not outlast the boot.
func (m *mesh) awaitLoss(t *testing.T, id string) {
	t.Helper()
	testkit.Equal(t, "why it is stopped", m.AwaitStatus(t, id, contract.EnvironmentStopped).Reason, contract.ReasonSandboxLost)
}
