package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/client"
	"github.com/agentmesh/agentmesh/internal/app/dev"
	"github.com/agentmesh/agentmesh/internal/natsx/embedded"
	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/flock"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func TestCommandWaitsForADevWhoseServerRestarts(t *testing.T) {
	const password = "a-password-for-tests"
	dir, address := t.TempDir(), fmt.Sprint("127.0.0.1:", testkit.ReservePort(t))
	info := dev.Info{Tenant: dev.Tenant, NATSURL: "nats://dev:" + password + "@" + address}
	testkit.Must(t, os.WriteFile(filepath.Join(dir, "dev.json"), jsonx.MustMarshal(info), 0o600))
	retries := 0
	config := client.Config{OnRetry: func(error) {
		retries++
		server, err := embedded.Start(natsconf.Config{
			Listen: address, StoreDir: dir, MeshPassword: password, Tenants: []natsconf.Tenant{{Name: dev.Tenant, Password: password}},
		}, zerolog.Nop())
		testkit.Must(t, err)
		t.Cleanup(server.Close)
	}}

	_, err := connectToDev(testkit.Context(t), dir, config)
	testkit.Contains(t, "the error after a dev was killed", fmt.Sprint(err), "no dev mesh is running")

	lock, err := flock.Acquire(filepath.Join(dir, "dev.lock"))
	testkit.Must(t, err)
	defer lock.Close()
	mesh, err := connectToDev(testkit.Context(t), dir, config)
	testkit.Must(t, err)
	mesh.Close()
	testkit.Equal(t, "retries", retries, 1)
}
