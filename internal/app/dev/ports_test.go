package dev

import (
	"errors"
	"net"
	"testing"

	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/natsx/embedded"
	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestPortThatIsTakenAfterItsProbeIsPassedOver(t *testing.T) {
	port, dir := testkit.ReservePort(t), t.TempDir()
	var tried []int
	server, err := listen(Port{}, port, "--nats-port", func(port int) (*embedded.Server, error) {
		tried = append(tried, port)
		address, err := probePort(port)
		testkit.Must(t, err)
		if port != 0 {
			rival, err := net.Listen("tcp", address)
			testkit.Must(t, err)
			defer rival.Close()
		}
		return embedded.Start(natsconf.Config{Listen: address, StoreDir: dir, MeshPassword: newKey()}, zerolog.Nop())
	})
	testkit.Must(t, err)
	defer server.Close()
	testkit.Equal(t, "the ports that were tried", tried, []int{port, 0})
}

func TestOtherFailureIsNotBlamedOnThePort(t *testing.T) {
	damaged, tries := errors.New("the store is damaged"), 0
	for _, wanted := range []Port{{}, {Number: 1}, {Number: 1, Required: true}} {
		_, err := listen(wanted, 2, "--nats-port", func(int) (int, error) {
			tries++
			return 0, damaged
		})
		testkit.Equal(t, "the error", err.Error(), damaged.Error())
	}
	testkit.Equal(t, "tries", tries, 3)
}
