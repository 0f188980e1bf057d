//go:build integration

package mesh

import (
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

// egressMesh returns a mesh with no worker yet, whose sandboxes have the command fetch and may reach one server.
func egressMesh(t *testing.T, listed *sandboxtest.Server) *meshtest.Mesh {
	m := meshtest.New(t, natstest.Start(t, 1), listed.Address)
	if m.Provider.Describe().Name != local.Name {
		t.Skip("this machine cannot create namespaces")
	}
	sandboxtest.InstallFetch(t, m.Dir)
	m.StartCoordinator(t)
	return m
}

func TestEgressModes(t *testing.T) {
	t.Parallel()
	listed, unlisted := sandboxtest.NewServer(t), sandboxtest.NewServer(t)
	m := egressMesh(t, listed)
	m.StartWorker(t, m.Provider)
	const strict = `,"egress":{"mode":"strict","allowDomains":["*.AGENTMESH.internal"]}`
	for name, c := range map[string]struct{ input, url, refusal string }{
		"the default":           {"", listed.URL, ""},
		"the default, unlisted": {"", unlisted.URL, "policy open refuses " + local.HostLoopback},
		"open, by address":      {`,"egress":{"mode":"open"}`, "http://" + listed.Address, ""},
		"strict":                {strict, listed.URL, ""},
		"strict, another name":  {strict, "http://" + listed.Address, "policy strict refuses 127.0.0.1"},
		"strict, unlisted":      {strict, unlisted.URL, "policy strict refuses " + local.HostLoopback},
		"blocked":               {`,"egress":{"mode":"blocked"}`, listed.URL, "policy blocked refuses " + local.HostLoopback},
	} {
		t.Run(name, func(t *testing.T) {
			created, err := m.SendCreate(t, keyed(t, c.input))
			testkit.Must(t, err)
			before := listed.Requests.Load() + unlisted.Requests.Load()
			log, result := m.Finish(t, m.Start(t, created.Environment.ID, prompt("NO_PROXY= fetch "+c.url)))
			var warnings []contract.Warning
			for _, event := range log {
				if event.Type == contract.EventWarning {
					warnings = append(warnings, decode[contract.Warning](t, event.Data))
				}
			}
			if c.refusal == "" {
				testkit.Equal(t, "text", result.Text, "200 hello")
				testkit.Equal(t, "warnings", warnings, nil)
				return
			}
			if len(warnings) != 1 || warnings[0].Code != contract.WarningEgressDenied || !strings.Contains(warnings[0].Message, c.refusal) {
				t.Fatalf("warnings: %+v", warnings)
			}
			testkit.Equal(t, "text", result.Text, "403 agentmesh: "+warnings[0].Message+"\n")
			testkit.Equal(t, "requests", listed.Requests.Load()+unlisted.Requests.Load(), before)
		})
	}
}

func TestDownloadOutlivesItsWorker(t *testing.T) {
	t.Parallel()
	server := sandboxtest.NewServer(t)
	m := egressMesh(t, server)
	stop := m.StartWorker(t, m.Provider)
	run := m.Start(t, m.NewEnvironment(t), prompt("fetch "+server.URL+"/stream"))
	m.ReadUntil(t, run, "first")
	stop()
	server.Release()
	m.StartWorker(t, sandboxtest.Provider(t, m.Dir))
	_, result := m.Finish(t, run)
	testkit.Equal(t, "text", result.Text, "200 first second")
	testkit.Equal(t, "requests", server.Requests.Load(), 1)
}
