//go:build linux

package shellvolume_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/shellvolume"
)

// listen runs a script with the given variables, and gives it a listening socket as descriptor 3.
// It returns the socket's port once the script has printed something.
func (b *box) listen(env map[string]string, script string) int {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	testkit.Must(b.t, err)
	defer listener.Close()
	socket, err := listener.File()
	testkit.Must(b.t, err)
	defer socket.Close()
	cmd := exec.Command("/bin/sh", "-c", script)
	cmd.Dir, cmd.Env, cmd.ExtraFiles, cmd.SysProcAttr = b.home, []string{}, []*os.File{socket}, &syscall.SysProcAttr{Setpgid: true}
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if os.Getuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	output, err := cmd.StdoutPipe()
	testkit.Must(b.t, err)
	testkit.Must(b.t, cmd.Start())
	b.t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})
	_, err = output.Read(make([]byte, 1))
	testkit.Must(b.t, err)
	return listener.Addr().(*net.TCPAddr).Port
}

func (b *box) mark() map[string]string {
	return shellvolume.Mark(b.instance.SandboxID, providers.Command{}).Env
}

// programs returns the program of each port that listens.
func (b *box) programs() map[int]string {
	found, err := b.ListeningPorts(b.ctx, b.instance.SandboxID)
	testkit.Must(b.t, err)
	programs := map[int]string{}
	for _, listener := range found {
		programs[listener.Port] = listener.Program
	}
	testkit.Equal(b.t, "ports, each once", len(found), len(programs))
	return programs
}

// named is a script that takes a name, and then waits.
func named(name string) string {
	return `printf "` + name + `" >/proc/$$/comm; echo; /bin/sleep 600 3>&- & wait`
}

func TestListeningPortsNamesOnlyTheSandboxsOwnPrograms(t *testing.T) {
	t.Parallel()
	b, neighbour := newBox(t), newBox(t)
	want := map[int]string{
		b.listen(b.mark(), named("my server")):                                    "my server",
		b.listen(b.mark(), named(`\033[2J`)):                                      "?[2J",
		b.listen(b.mark(), `env -i sh -c '`+named("child")+`' & exec 3>&-; wait`): "child",
		b.listen(map[string]string{"HOME": b.home}, named("vendor")):              "",
		neighbour.listen(neighbour.mark(), named("stranger")):                     "",
	}
	before := b.commands.Load()
	got := b.programs()
	testkit.Equal(t, "commands", b.commands.Load()-before, 1)
	for port, program := range want {
		if name, listed := got[port]; !listed || name != program {
			t.Errorf("the port of %q is listed: %v, with the program %q", program, listed, name)
		}
	}
}

func TestListeningPortsKnowsAnAgentsProgramsByTheirHome(t *testing.T) {
	t.Parallel()
	b := newBox(t, func(c *shellvolume.Config) { c.RunsAgents = true })
	own := b.listen(map[string]string{"HOME": b.home}, named("vite"))
	other := b.listen(map[string]string{"HOME": b.home + "2"}, named("stranger"))
	got := b.programs()
	testkit.Equal(t, "programs", []string{got[own], got[other]}, []string{"vite", ""})
}

// forged is a sandbox that prints the same whatever it is asked.
type forged string

func (f forged) Exec(context.Context, string, providers.Command) (contract.ExecReply, error) {
	return contract.ExecReply{Stdout: string(f)}, nil
}

func TestListeningPortsBoundsAForgedReply(t *testing.T) {
	t.Parallel()
	list := func(reply string) ([]providers.Listener, error) {
		return shellvolume.New(forged(reply), shellvolume.Config{}).ListeningPorts(t.Context(), "id")
	}
	sockets := func(count int) string {
		var table []byte
		for i := 1; i <= count; i++ {
			table = fmt.Appendf(table, "0: 0100007F:%04X 00000000:0000 0A 0 0 0 0 0 %[1]d\n", i)
		}
		return "@sockets " + base64.StdEncoding.EncodeToString(table) + "\n"
	}
	got, err := list(sockets(1) + "@holder 1 \xff" + strings.Repeat("x", 1000) + "\n@holder 2 none\n@holder x\n@done")
	testkit.Must(t, err)
	testkit.Equal(t, "listeners", got, []providers.Listener{{Port: 1, Program: "?xxxxxxxxxxxxxx"}})
	for what, reply := range map[string]string{
		"cut short": sockets(1), "not base64": "@sockets !\n@done", "too long": sockets(2000) + "@done",
	} {
		if got, err := list(reply); err == nil {
			t.Errorf("a reply that is %s gave %d ports", what, len(got))
		}
	}
}
