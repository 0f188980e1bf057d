//go:build vm

package vm

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// The guest's ports that the host can reach.
const (
	sshPort    = 22
	natsPort   = 4222
	bridgePort = 8080
)

// guestTimeout bounds a boot or a command. An emulated machine is many times slower than its host.
const guestTimeout = 5 * time.Minute

var (
	// With oneCore, the guest's clock counts its instructions. So it runs slowly while the host is busy,
	// and no time-out in the guest passes for that.
	oneCore = []string{"-icount", "shift=1"}
	// With twoCores, it has the host's clock, since such a guest does not boot with the other.
	twoCores = []string{"-smp", "2"}
)

// guest is a virtual machine with a disk of its own, of which about 1 GiB is free. Its second disk is the release's archive.
type guest struct {
	dir   string
	key   ssh.Signer
	cores []string
	ports map[int]int // From the guest's ports to those on the host's loopback.

	qemu   *os.Process
	exited chan struct{}
	ssh    *ssh.Client
}

// newGuest boots a guest, which lasts until the test ends. cores are QEMU's arguments for its CPU, if it is not to have oneCore.
func newGuest(t *testing.T, cores ...string) *guest {
	t.Helper()
	_, private, err := ed25519.GenerateKey(nil)
	testkit.Must(t, err)
	key, err := ssh.NewSignerFromKey(private)
	testkit.Must(t, err)
	g := &guest{dir: t.TempDir(), key: key, ports: map[int]int{}, cores: cores}
	if cores == nil {
		g.cores = oneCore
	}
	for _, port := range []int{sshPort, natsPort, bridgePort} {
		g.ports[port] = testkit.ReservePort(t)
	}
	overlay := exec.Command("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", filepath.Join(imageDir, "disk"), g.dir+"/disk")
	testkit.Must(t, runProgram(overlay))
	t.Cleanup(func() {
		if t.Failed() {
			g.report(t)
		}
		g.cutPower()
	})
	g.boot(t)
	return g
}

// address returns where the host reaches one of the guest's ports.
func (g *guest) address(port int) string { return fmt.Sprint("127.0.0.1:", g.ports[port]) }

// boot starts a guest that is off, and waits until it takes commands.
func (g *guest) boot(t *testing.T) {
	t.Helper()
	console, err := os.Create(g.dir + "/console")
	testkit.Must(t, err)
	defer console.Close()
	cmd := exec.Command("qemu-system-x86_64", append(g.arguments(), g.cores...)...)
	cmd.Stdout, cmd.Stderr = console, console
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // A test that times out runs no clean-up.
	testkit.Must(t, cmd.Start())
	exited := make(chan struct{})
	g.qemu, g.exited = cmd.Process, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // The console says why it ended.
	}()

	began, deadline := time.Now(), time.After(guestTimeout)
	for {
		// QEMU accepts a connection even while the guest has no network, and then says nothing. So the first tries give up soon.
		// The later ones are patient, since a guest that is busy starting its services is slow to answer.
		if g.ssh, err = g.connect(2*time.Second + time.Since(began)/2); err == nil {
			return
		}
		select {
		case <-exited:
			t.Fatal("QEMU ended during the boot")
		case <-deadline:
			t.Fatalf("the guest did not boot: %v", err)
		case <-time.After(250 * time.Millisecond):
		}
	}
}

const quickerUnderEmulation = "mitigations=off tsc=reliable cryptomgr.notests"

func (g *guest) arguments() []string {
	network := "user,model=virtio-net-pci,restrict=on,ipv6=off"
	for port := range g.ports {
		network += fmt.Sprintf(",hostfwd=tcp:%s-:%d", g.address(port), port)
	}
	authorizedKey := base64.StdEncoding.EncodeToString(ssh.MarshalAuthorizedKey(g.key.PublicKey()))
	return []string{
		"-accel", "tcg", "-cpu", "qemu64", "-m", "2G",
		"-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot",
		"-kernel", filepath.Join(imageDir, "kernel"), "-initrd", filepath.Join(imageDir, "initrd"),
		"-append", "root=/dev/vda rw console=ttyS0 quiet loglevel=5 printk.devkmsg=on panic=-1 " + quickerUnderEmulation,
		// With cache=unsafe, what the guest syncs reaches the host's page cache. That is enough to outlast QEMU.
		"-drive", "if=virtio,format=qcow2,cache=unsafe,file=" + g.dir + "/disk",
		"-drive", "if=virtio,format=raw,readonly=on,file=" + release,
		"-nic", network, "-device", "virtio-rng-pci",
		"-smbios", "type=11,value=io.systemd.credential.binary:ssh.authorized_keys.root=" + authorizedKey,
	}
}

func (g *guest) connect(patience time.Duration) (*ssh.Client, error) {
	conn, err := net.DialTimeout("tcp", g.address(sshPort), time.Second)
	if err != nil {
		return nil, err
	}
	timeout := time.AfterFunc(patience, func() { conn.Close() })
	defer timeout.Stop()
	config := &ssh.ClientConfig{User: "root", Auth: []ssh.AuthMethod{ssh.PublicKeys(g.key)}, HostKeyCallback: ssh.InsecureIgnoreHostKey()}
	client, channels, requests, err := ssh.NewClientConn(conn, "guest", config)
	if err != nil {
		return nil, err
	}
	return ssh.NewClient(client, channels, requests), nil
}

// run runs a shell script as root, and returns its output. The test ends if one of the script's commands fails.
func (g *guest) run(t *testing.T, script string) string {
	t.Helper()
	output, err := g.try(script)
	testkit.Must(t, err)
	return output
}

// try is run for a script that may fail.
func (g *guest) try(script string) (string, error) {
	client := g.ssh
	timeout := time.AfterFunc(guestTimeout, func() { client.Close() })
	defer timeout.Stop()
	session, err := client.NewSession()
	if err != nil {
		return "", err
	}
	defer session.Close()
	var stdout, stderr bytes.Buffer
	session.Stdout, session.Stderr = &stdout, &stderr
	if err := session.Run("set -e\n" + script); err != nil {
		return stdout.String(), fmt.Errorf("%s: %w\n%s%s", script, err, &stdout, &stderr)
	}
	return stdout.String(), nil
}

// cutPower kills QEMU, so that the guest loses whatever it has not written to its disk.
func (g *guest) cutPower() {
	if g.qemu == nil {
		return
	}
	_ = g.qemu.Kill() // It may have ended already.
	<-g.exited
	if g.ssh != nil {
		g.ssh.Close()
	}
	g.qemu, g.ssh = nil, nil
}

// shutDown turns the guest off as an operator would.
func (g *guest) shutDown(t *testing.T) {
	t.Helper()
	_, err := g.try("systemctl poweroff") // It can end the connection before it answers.
	select {
	case <-g.exited:
		g.cutPower()
	case <-time.After(guestTimeout):
		t.Fatalf("the guest did not shut down: %v", err)
	}
}

// console returns the warnings that the kernel and systemd have printed since the last boot.
func (g *guest) console() string {
	text, _ := os.ReadFile(g.dir + "/console") // There is none before the first boot.
	return string(text)
}

// report logs what the guest has to say about a failure.
func (g *guest) report(t *testing.T) {
	t.Logf("the console:\n%s", g.console())
	if g.ssh == nil {
		return
	}
	journal, err := g.try("journalctl --lines 100 --unit 'agentmesh-*' --output short-precise --no-hostname")
	t.Logf("the journal (%v):\n%s", err, journal)
}
