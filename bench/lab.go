package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// lab is a scratch directory, and the processes that are being measured.
type lab struct {
	*report
	ctx           context.Context
	bin, profiles string
	dir           string
	processes     []*process
	cleanUps      []func()
}

// isolated runs work in a new lab and then removes all of that lab, so that one system never runs beside another.
func (l *lab) isolated(work func(*lab) error) (err error) {
	inner := &lab{report: l.report, ctx: l.ctx, bin: l.bin, profiles: l.profiles}
	if inner.dir, err = os.MkdirTemp("", "agentmesh-bench-"); err != nil {
		return err
	}
	defer unix.Sync() // So that the next system does not pay for this one's writes.
	defer os.RemoveAll(inner.dir)
	defer func() {
		for _, cleanUp := range slices.Backward(inner.cleanUps) {
			cleanUp()
		}
	}()
	err = work(inner)
	if missing, ok := errors.AsType[missingPeer](err); ok {
		l.skip(string(missing))
		return nil
	}
	return err
}

// inTurn runs each work in a lab of its own, one after the other.
func (l *lab) inTurn(works ...func(*lab) error) error {
	for _, work := range works {
		if err := l.isolated(work); err != nil {
			return err
		}
	}
	return nil
}

func (l *lab) onClose(cleanUp func()) { l.cleanUps = append(l.cleanUps, cleanUp) }

// missingPeer is the error for a peer that is not installed. Its text says how to install it.
type missingPeer string

func (m missingPeer) Error() string { return string(m) }

func require(program, remedy string) error {
	if _, err := exec.LookPath(program); err != nil {
		return missingPeer(program + " is missing: " + remedy)
	}
	return nil
}

// process is one that the lab has started.
type process struct {
	name string
	cmd  *exec.Cmd
	log  string
	// admin, if set, is the address at which it serves Go's profiles.
	admin string
	ended chan struct{}
}

// command returns a program with a cleared environment.
func (l *lab) command(path string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(l.ctx, path, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + l.dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// role returns this program as one of its roles.
func (l *lab) role(name string, args ...string) *exec.Cmd {
	return l.command("/proc/self/exe", append([]string{name}, args...)...)
}

// start runs a command until the lab closes, and returns once ready reports true.
func (l *lab) start(name string, cmd *exec.Cmd, ready func() bool) (*process, error) {
	log, err := os.CreateTemp(l.dir, name+"-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &process{name: name, cmd: cmd, log: log.Name(), ended: make(chan struct{})}
	go func() {
		defer close(p.ended)
		_ = cmd.Wait() // An early end shows as a failure of whatever needs the process.
	}()
	l.processes = append(l.processes, p)
	l.onClose(p.kill)
	return p, l.await(name+" is ready", func() (bool, error) {
		select {
		case <-p.ended:
			said, _ := os.ReadFile(p.log)
			return false, fmt.Errorf("%s ended: %.2000s", name, said)
		default:
			return ready(), nil
		}
	})
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // It may have ended.
	<-p.ended
}

// cpuOf returns a process's CPU time so far, or 0 once it has ended.
func cpuOf(pid int) time.Duration {
	const schedulerClock = 2 // As in clock_getcpuclockid.
	var spent unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|schedulerClock), &spent)
	return time.Duration(spent.Nano())
}

// resident returns a process's resident bytes, or 0 once it has ended.
func (p *process) resident() float64 { return p.memory("VmRSS") }

// peakResident returns the most that resident has been.
func (p *process) peakResident() float64 { return p.memory("VmHWM") }

func (p *process) memory(field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.cmd.Process.Pid))
	match := regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(status)
	if match == nil {
		return 0
	}
	kibibytes, _ := strconv.ParseFloat(string(match[1]), 64)
	return kibibytes * 1024
}

// waitTimeout bounds each wait for a process, a reply or a condition.
const waitTimeout = time.Minute

// await polls a condition.
func (l *lab) await(what string, holds func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(l.ctx, waitTimeout)
	defer cancel()
	for {
		if done, err := holds(); done || err != nil {
			return err
		}
		if wait.Sleep(ctx, 10*time.Millisecond) != nil {
			return fmt.Errorf("gave up waiting until %s", what)
		}
	}
}

// lastPort is the last port handed out. It starts below the range that the kernel uses for outgoing connections,
// because the benchmarks make many of those.
var lastPort = 20000 + rand.IntN(10000)

func freeAddress() string {
	for {
		lastPort++
		if address := "127.0.0.1:" + strconv.Itoa(lastPort); !listening(address)() {
			return address
		}
	}
}

func portOf(address string) string { return address[strings.LastIndexByte(address, ':')+1:] }

func listening(address string) func() bool {
	return func() bool {
		conn, err := (&net.Dialer{Timeout: time.Second}).Dial("tcp", address)
		return err == nil && conn.Close() == nil
	}
}

var web = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: inFlight, DisableCompression: true}}

// fetch makes a request that must succeed, and copies its reply.
func fetch(ctx context.Context, method, url string, body []byte, reply io.Writer) error {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := web.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s %s: %s", method, url, response.Status)
	}
	_, err = io.Copy(reply, response.Body)
	return err
}
