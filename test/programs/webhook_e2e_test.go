//go:build e2e

package programs

import (
	"net/http"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/agenttest"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// It needs Node. The receiver is the example that the guide shows.
func TestE2EWebhookReceiverAnswersATurnThroughCrashes(t *testing.T) {
	t.Parallel()
	port := strconv.Itoa(testkit.ReservePort(t))
	flags := []string{"--agent", "scripted=" + agenttest.Name + " resume", "--webhook-allow-private", "127.0.0.1:" + port}
	d := startDev(t, flags...)
	sandboxtest.InstallSelf(t, d.dir, agenttest.Name)
	testkit.Contains(t, "the refusal of another port", d.expect(t, 1, "webhook", "put", "bot", "http://127.0.0.1:1").stderr.String(),
		"url names a host that is private")
	secret := d.printed(t, "webhook", "put", "bot", "http://127.0.0.1:"+port)
	startReceiver := func(secret string) *process {
		node := exec.Command("node", "../../examples/webhook/receiver.js")
		variables := map[string]string{"PORT": port, "WEBHOOK_SECRET": secret, "AGENTMESH_URL": d.info.HTTPURL, "AGENTMESH_TOKEN": d.Token}
		node.Env = command(t, variables, "").Env
		return start(t, node).awaitOutput(t, "listening")
	}
	// awaitRefusals returns once the given number of requests have deliveries that were tried in vain.
	awaitRefusals := func(count, responseStatus int) {
		testkit.Eventually(t, "the requests' deliveries have failed", func() bool {
			failed := map[string]bool{}
			pending := contract.ListDeliveriesRequest{Name: "bot", Status: contract.DeliveryPending}
			for delivery, err := range d.Deliveries(t.Context(), pending) {
				testkit.Must(t, err)
				if delivery.Type == events.TypeInteractionRequested && delivery.Error != "" && delivery.ResponseStatus == responseStatus {
					failed[delivery.ID] = true
				}
			}
			return len(failed) == count
		})
	}

	// The turn asks while the receiver has the wrong secret. Then both the receiver and the mesh are killed.
	impostor := startReceiver("whsec_YW5vdGhlciBzZWNyZXQ=")
	env := d.printed(t, "env", "create", "--key", "demo", "--backend", "scripted")
	title := `update {"sessionUpdate":"session_info_update","title":"Tidy up"}`
	run := d.Start(t, env, meshtest.Asking(title+"\nask read\nask bash"))
	awaitRefusals(1, http.StatusUnauthorized)
	impostor.kill(t)
	d.kill(t)
	d.run(t, flags...)
	awaitRefusals(1, 0)

	testkit.Contains(t, "the running turns", d.printed(t, "turns", "--status", "running"), run, env)

	receiver := startReceiver(secret)
	receiver.awaitOutput(t, run+" completed: [allowed][rejected]")
	testkit.Contains(t, "the receiver's output", receiver.stdout.String(), `asks "Allow read`, "allow_once, accepted", "deny, accepted")
	testkit.Equal(t, "its errors", receiver.stderr.String(), "")

	var asked []string
	for line := range strings.Lines(d.printed(t, "webhook", "deliveries", "bot")) {
		if strings.Contains(line, events.TypeInteractionRequested) {
			asked = append(asked, strings.Fields(line)[0])
		}
	}
	if len(asked) != 2 {
		t.Fatalf("two requests have the deliveries %v", asked)
	}
	answers := func() int { return strings.Count(receiver.stdout.String(), "allow_once, accepted") }
	before := answers()
	d.expect(t, 0, "webhook", "redeliver", "bot", asked[0], asked[1])
	testkit.Eventually(t, "the receiver has answered again", func() bool { return answers() > before })

	testkit.Equal(t, "the session", regexp.MustCompile(`\ns +1 .* Tidy up$`).MatchString(d.printed(t, "session", "ls", "demo")), true)
	testkit.Contains(t, "the list", d.printed(t, "webhook", "ls"), "bot", port)
	d.expect(t, 0, "webhook", "rm", "bot")
	testkit.Contains(t, "the refusal", d.expect(t, 1, "webhook", "deliveries", "bot").stderr.String(), "`agentmesh webhook ls`")
	testkit.Equal(t, "the secret is in the log", strings.Contains(d.stderr.String(), secret), false)
}
