package conformance

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
)

// greeting is the body of the listener's reply to any GET.
const greeting = "listening"

// listenerProgram is the same server in one language. It listens on a free port of loopback, since some sandboxes share their
// machine's network, and prints that port. It answers a GET with the greeting. It reads anything else to the end, and only
// then sends it back, which needs a half-close.
type listenerProgram struct{ interpreter, flag, source string }

const listenerReply = `"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 9\r\n\r\n` + greeting + `"`

var listenerPrograms = []listenerProgram{
	{"python3", "-c", `import socketserver
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        first = self.rfile.readline()
        if not first.startswith(b"GET "):
            return self.wfile.write(first + self.rfile.read())
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b` + listenerReply + `)
server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
print(server.server_address[1], flush=True)
server.serve_forever()`},
	{"node", "-e", `const server = require("net").createServer({ allowHalfOpen: true }, (socket) => {
  let seen = "";
  socket.setEncoding("latin1").on("error", () => {}).on("end", () => socket.writable && socket.end(seen, "latin1"));
  socket.on("data", (data) => {
    seen += data;
    if (seen.startsWith("GET ") && seen.includes("\r\n\r\n")) socket.end(` + listenerReply + `);
  });
}).listen(0, "127.0.0.1", () => console.log(String(server.address().port)));`},
	{"perl", "-e", `use IO::Socket::INET;
$| = 1;
$SIG{CHLD} = "IGNORE";
my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1", Listen => 16) or die $!;
print $server->sockport, "\n";
while (1) {
  my $socket = $server->accept or next;
  next if fork;
  close $server;
  my $first = <$socket>;
  if ($first !~ /^GET /) { local $/; print $socket $first, <$socket>; exit }
  while (<$socket>) { last unless /\S/ }
  print $socket ` + listenerReply + `;
  exit;
}`},
}

func (p listenerProgram) command() string { return shellword.Join(p.interpreter, p.flag, p.source) }

// listener is a server that a turn runs in the shared environment, until the check ends.
type listener struct {
	environmentID, runID string
	port                 int
}

// listen starts a listener, or skips the check if the sandbox has no means to.
func (s *suite) listen(ctx context.Context, environmentID string) (listener, error) {
	program, err := s.findListenerProgram(ctx, environmentID)
	if err != nil {
		return listener{}, err
	}
	file := s.check + ".port"
	started, err := s.Mesh.StartTurn(ctx, environmentID, s.script(s.check+"-listener", program.command()+" >"+file))
	if err != nil {
		return listener{}, fmt.Errorf("start a turn: %w", err)
	}
	l := listener{environmentID: environmentID, runID: started.ControlRef.RunID}
	s.removeAfterCheck("the turn "+l.runID, func(ctx context.Context) error {
		if _, err := s.Mesh.Cancel(ctx, contract.CancelRequest{RunID: l.runID}); err != nil {
			return err
		}
		_, err := read(ctx, s.Mesh, l.runID, "", nil)
		return err
	})
	err = eventually(ctx, func() error {
		reply, err := s.Mesh.Exec(ctx, contract.ExecRequest{EnvironmentID: environmentID, Command: "cat " + file})
		if err != nil {
			return err
		}
		l.port, err = strconv.Atoi(strings.TrimSpace(reply.Stdout))
		return expect(err == nil, "a listener in %s has not printed its port", program.interpreter)
	})
	return l, err
}

func (s *suite) findListenerProgram(ctx context.Context, environmentID string) (listenerProgram, error) {
	if !s.claims.Capabilities.Workspace.Exec {
		return listenerProgram{}, skip("without exec, the suite cannot learn its listener's port")
	}
	for _, program := range listenerPrograms {
		trial := listenerProgram{program.interpreter, program.flag, "0"}
		reply, err := s.Mesh.Exec(ctx, contract.ExecRequest{EnvironmentID: environmentID, Command: trial.command()})
		if err != nil || reply.ExitCode == 0 {
			return program, err
		}
	}
	return listenerProgram{}, skip("the sandbox has no python3, node or perl with which to listen")
}
