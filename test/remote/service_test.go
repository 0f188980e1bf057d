//go:build integration

package remote

import (
	"fmt"
	"net"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/standin/vendors"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
	"github.com/agentmesh/agentmesh/providers/tangle"
)

// E2B's pause keeps processes, and the other vendors' stops keep only files.
func TestServicesOnVendors(t *testing.T) {
	vendors.Each(t, vendors.Hosted, func(t *testing.T, name string) {
		ctx, dir := testkit.Context(t), t.TempDir()
		sandboxtest.InstallSelf(t, dir, sandboxtest.ListenName)
		listen := "PATH=" + local.AgentsDir(local.Config{Dir: dir}) + "/bin " + sandboxtest.ListenName
		w, port := start(t, vendors.Start(t, name, standin.Settle)), testkit.ReservePort(t, 1)
		listens := func() bool {
			conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
			return err == nil && conn.Close() == nil
		}
		rotate := func(value string) {
			_, err := meshtest.Send[contract.SecretReply](t, w.User, events.SecretPut, `{"name":"TOKEN","value":"`+value+`"}`, nil)
			testkit.Must(t, err)
		}
		rotate("the first value")
		secrets := contract.Secrets{Names: []string{"TOKEN"}}
		id := w.NewEnvironmentFor(t, contract.CreateRequest{Input: contract.CreateInput{Secrets: secrets}})
		_, err := w.PutService(ctx, contract.PutServiceRequest{
			EnvironmentID: id, Name: "web", Port: port, Command: `echo "$TOKEN" | tee -a runs; ` + listen + " $PORT",
		})
		testkit.Must(t, err)
		testkit.Equal(t, "it listens after the put", listens(), true)
		output, err := w.ServiceLogs(ctx, id, "web")
		testkit.Must(t, err)
		testkit.Contains(t, "the output", output, "[secret]\n")

		turn := contract.TurnInput{Prompt: fmt.Sprintf("%s %d up >/dev/null 2>&1 & %s", listen, port+1, meshtest.Gate("up"))}
		log, _ := w.Finish(t, w.Start(t, id, turn))
		testkit.Equal(t, "the ports that a turn has opened", log.OpenedPorts(), []int{port + 1})

		rotate("the second value")
		w.stop(t, id)
		runs := w.Shell(t, id, "until [ $(wc -l <runs) = 2 ]; do sleep 0.02; done; cat runs")
		if name != tangle.Name { // Its variables are fixed at the create.
			testkit.Equal(t, "the secret of each run", runs, "the first value\nthe second value\n")
		}
		testkit.Eventually(t, "it listens after the wake", listens)

		w.stop(t, id)
		testkit.Must(t, w.DeleteService(ctx, id, "web"))
		_, err = w.Wake(ctx, id)
		testkit.Must(t, err)
		testkit.Equal(t, "it listens, although it was deleted during a stop", listens(), false)
	})
}
