//go:build integration || e2e

package conformance

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// A run of the suite uses only the first of the programs that its sandbox has.
func TestEachListenerProgram(t *testing.T) {
	t.Parallel()
	for _, program := range listenerPrograms {
		t.Run(program.interpreter, func(t *testing.T) {
			if _, err := exec.LookPath(program.interpreter); err != nil {
				t.Skip(err)
			}
			ctx := testkit.Context(t)
			server := exec.CommandContext(ctx, "sh", "-c", "exec "+program.command())
			printed, err := server.StdoutPipe()
			testkit.Must(t, err)
			testkit.Must(t, server.Start())
			t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
			var port int
			_, err = fmt.Fscanln(printed, &port)
			testkit.Must(t, err)

			conn, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
			testkit.Must(t, err)
			defer conn.Close()
			testkit.Must(t, checkPage(ctx, "a GET beside an idle connection", fmt.Sprintf("http://a.localhost:%d/", port), http.StatusOK))
			sent := strings.Repeat("\x00\xff\r\n\r\né", 50_000)
			_, err = io.WriteString(conn, sent)
			testkit.Must(t, err)
			testkit.Must(t, conn.CloseWrite())
			got, err := io.ReadAll(conn)
			testkit.Must(t, err)
			testkit.Equal(t, "the bytes came back", string(got) == sent, true)
		})
	}
}
