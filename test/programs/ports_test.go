//go:build integration || e2e

package programs

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// echoServer is the name under which the test binary acts as a server in a sandbox.
const echoServer = "echo-server"

// serveEcho sends each connection's bytes back as they come. After their end it sends how many there were.
func serveEcho() error {
	listener, err := net.Listen("tcp", "127.0.0.1:"+os.Getenv("PORT"))
	if err != nil {
		return err
	}
	directory, _ := os.Getwd()
	fmt.Printf("\x1b[1m%s\x1b[m in %s\n", os.Getenv("GREETING"), directory)
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer conn.Close()
			count, _ := io.Copy(conn, conn)
			fmt.Fprint(conn, count)
		}()
	}
}

func dialForward(t *testing.T, address string) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	testkit.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	deadline, _ := testkit.Context(t).Deadline()
	testkit.Must(t, conn.SetDeadline(deadline))
	return conn.(*net.TCPConn)
}

// echoes sends data to serveEcho, half-closes, and checks the whole reply.
func echoes(conn *net.TCPConn, data []byte) error {
	var sending errgroup.Group
	sending.Go(func() error {
		_, err := conn.Write(data)
		return errors.Join(err, conn.CloseWrite())
	})
	got, err := io.ReadAll(conn)
	if err := errors.Join(err, sending.Wait()); err != nil {
		return err
	}
	if count, whole := bytes.CutPrefix(got, data); !whole || string(count) != strconv.Itoa(len(data)) {
		return fmt.Errorf("%d bytes came back as %d others", len(data), len(got))
	}
	return nil
}

func TestServicesAndPortsOnTheCommandLine(t *testing.T) {
	t.Parallel()
	d := startDev(t)
	sandboxtest.InstallSelf(t, d.dir, echoServer)
	id, port := d.printed(t, "env", "create", "--key", "demo"), strconv.Itoa(testkit.ReservePort(t))
	d.Shell(t, id, "mkdir site")
	put := []string{"service", "put", "demo", "echo", echoServer, "--port", port, "--cwd", "site", "--env", "GREETING=a=b"}
	testkit.Equal(t, "put", d.printed(t, put...), "echo running")
	onlyRow := func(t *testing.T, group string) []string {
		_, row, _ := strings.Cut(d.printed(t, group, "list", "demo"), "\n")
		return strings.Fields(row)
	}

	t.Run("a service is listed, and has a log", func(t *testing.T) {
		testkit.Equal(t, "the service", onlyRow(t, "service"), []string{"echo", "running", port, "0", "-", echoServer})
		testkit.Eventually(t, "the log has the greeting", func() bool {
			log := d.printed(t, "service", "logs", id, "echo")
			return strings.HasPrefix(log, "\x1b[1ma=b\x1b[m in ") && strings.HasSuffix(log, "/site")
		})
		var reply contract.ListPortsReply
		testkit.Must(t, json.Unmarshal([]byte(d.printed(t, "port", "list", "demo", "--json")), &reply))
		testkit.Equal(t, "ports", fmt.Sprint(len(reply.Ports), reply.Ports[0].Port, reply.Ports[0].Listening), "1 "+port+" true")
	})

	t.Run("expose prints only the URL", func(t *testing.T) {
		private := d.expect(t, 0, "port", "expose", "demo", port).awaitOutput(t, "can be opened until 20")
		address, token, _ := strings.Cut(private.stdout.String(), "?agentmesh_token=")
		testkit.Equal(t, "words after the token's name", len(strings.Fields(token)), 1)
		testkit.Equal(t, "the public URL", d.printed(t, "port", "expose", "demo", port, "--public", "--ttl", "2d"), address)
		row := onlyRow(t, "port")
		testkit.Equal(t, "the access and the URL", []string{row[3], row[len(row)-1]}, []string{"public", address})
		d.expect(t, 0, "port", "close", "demo", port)
		testkit.Equal(t, "the closed port", onlyRow(t, "port"), []string{port, "yes", echoServer, "-", "-", "-"})
	})

	t.Run("forward", func(t *testing.T) {
		forward := d.cli(t, "", "forward", "demo", port).awaitOutput(t, "Forwarding")
		address := strings.TrimSpace(forward.awaitOutput(t, "127.0.0.1:").stdout.String())
		var all errgroup.Group
		for i := range 20 {
			conn := dialForward(t, address)
			all.Go(func() error { return echoes(conn, meshtest.Noise(cmp.Or(i*1000, 32<<20))) })
		}
		testkit.Must(t, all.Wait())

		d.expect(t, 0, "service", "delete", "demo", "echo")
		conn, err := net.Dial("tcp", address) // The reset can come before the dial has returned.
		if err == nil {
			defer conn.Close()
			testkit.Must(t, conn.SetDeadline(time.Now().Add(testkit.Timeout)))
			_, err = io.ReadAll(conn)
		}
		testkit.Equal(t, "a connection to nothing is reset", errors.Is(err, syscall.ECONNRESET), true)
		forward.awaitOutput(t, "a connection failed: failed_precondition")
		d.expect(t, 0, put...)
		testkit.Must(t, echoes(dialForward(t, address), nil))

		open := dialForward(t, address)
		_, err = open.Write([]byte{1})
		testkit.Must(t, err)
		_, err = open.Read(make([]byte, 1))
		testkit.Must(t, err)
		forward.signal(t, syscall.SIGINT)
		testkit.Equal(t, "exit status", forward.wait(t), 130)
		_, err = io.ReadAll(open)
		testkit.Equal(t, "an open connection is reset", errors.Is(err, syscall.ECONNRESET), true)
		testkit.Equal(t, "failures reported", strings.Count(forward.stderr.String(), "failed:"), 1)
	})

	t.Run("forward refuses at once what no connection could do", func(t *testing.T) {
		scoped := d.printed(t, "token", "demo", "--control")
		for reason, flags := range map[string][]string{
			"unauthenticated": {"--url", d.info.NATSURL, "--bridge-url", d.info.HTTPURL, "--token", "wrong"},
			"own token":       {"--url", d.info.HTTPURL, "--token", scoped},
			"bridge's URL":    {"--url", d.info.NATSURL},
		} {
			d.expect(t, 1, append(flags, "forward", id, "0:"+port)...).awaitOutput(t, reason)
		}
		d.expect(t, 2, "forward", "demo", "0.0.0.0:"+port)
		d.expect(t, 2, "port", "expose", "demo", "65536")
	})

	t.Run("run names the command that exposes a new port", func(t *testing.T) {
		opened := strconv.Itoa(testkit.ReservePort(t))
		run := d.cli(t, "", "run", "demo", "PORT="+opened+" "+echoServer).awaitOutput(t, "port expose "+id+" "+opened+"\n")
		url := d.printed(t, strings.Fields(run.find(t, `is listening; for a URL: agentmesh (.*)`))...)
		testkit.Equal(t, url+" is that port's", strings.HasPrefix(url, "http://"+opened+"-"), true)
	})
}
