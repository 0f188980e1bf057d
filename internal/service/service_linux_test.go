package service

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

// noted is a service that writes its process id to the file "pids".
const noted = "echo $$ >>pids; exec sleep 600"

func TestSyncsThatRaceStartAServiceOnce(t *testing.T) {
	t.Parallel()
	f, neighbour := newFixture(t), newFixture(t)
	neighbour.home, neighbour.temp = f.home, f.temp
	testkit.Must(t, f.record.Put(contract.PutServiceRequest{Name: "a", Command: noted}, time.Now()))
	var racers sync.WaitGroup
	for range 5 {
		racers.Go(func() {
			if states, err := f.Sync(testkit.Context(t), f.record); err != nil || !states["a"].Up {
				t.Errorf("a sync gave %+v, %v", states, err)
			}
		})
	}
	racers.Wait()
	f.awaitPIDs("pids", 1)
	neighbour.run("a", noted)
	neighbour.delete("a")
	testkit.Equal(t, "one with a dot in its name runs", f.run("b.c", "sleep 600").Up, true)
	f.run("b-c", "echo $$ >b-c; exec sleep 600")
	similar := f.awaitPIDs("b-c", 1)
	f.delete("b.c")
	testkit.Equal(t, "one with a similar name runs", living(similar...), []bool{true})
	f.delete("b-c")
	testkit.Equal(t, "the runs", living(f.awaitPIDs("pids", 1)...), []bool{true})
	f.delete("a")
	testkit.Equal(t, "the processes that are left", f.processes(""), nil)
}

func TestLateSyncChangesNothingAndAnotherInstanceStartsAnew(t *testing.T) {
	t.Parallel()
	f, ctx := newFixture(t), testkit.Context(t)
	f.run("a", noted)
	f.awaitPIDs("pids", 1)
	_, err := f.Sync(ctx, model.Services{Revision: f.record.Revision - 1})
	testkit.Must(t, err)
	testkit.Equal(t, "after an earlier revision", living(f.awaitPIDs("pids", 1)...), []bool{true})

	earlier := f.Sandbox
	f.Generation++
	f.sync()
	testkit.Equal(t, "after a wake", living(f.awaitPIDs("pids", 2)...), []bool{false, true})
	states, err := earlier.Sync(ctx, f.record)
	testkit.Must(t, err)
	testkit.Equal(t, "what an earlier instance is told", states, map[string]State{"a": {}})
	testkit.Equal(t, "after an earlier instance", living(f.awaitPIDs("pids", 2)...), []bool{false, true})

	f.EnvironmentID, f.Generation, f.record = "env_fork", 1, model.Services{}
	f.sync()
	testkit.Equal(t, "what a fork keeps of its source's processes", f.processes(""), nil)
}

func TestSyncMendsAServiceThatWasTamperedWith(t *testing.T) {
	t.Parallel()
	kill := func(f *fixture, lock string) {
		// The keeper and the logger have one command line, and differ in the lock that they hold.
		for _, pid := range f.processes("keeper") {
			descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
			if slices.ContainsFunc(descriptors, func(fd string) bool {
				target, _ := os.Readlink(fd)
				return filepath.Base(target) == lock
			}) {
				_ = syscall.Kill(pid, syscall.SIGKILL) // It may have been a short-lived child of theirs.
				testkit.Eventually(f.t, "it has ended", func() bool { return !living(pid)[0] })
			}
		}
	}
	for name, tamper := range map[string]func(*fixture){
		"its keeper is killed":  func(f *fixture) { kill(f, "keeper") },
		"its logger is killed":  func(f *fixture) { kill(f, "logger") },
		"its folder is deleted": func(f *fixture) { testkit.Must(f.t, os.RemoveAll(f.temp)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFixture(t)
			f.run("a", `echo $$ >>pids; echo begun; exec env -i HOME="$HOME" sleep 600`)
			f.awaitOutput("a", "begun")
			tamper(f)
			f.sync()
			testkit.Equal(t, "the runs", living(f.awaitPIDs("pids", 2)...), []bool{false, true})
		})
	}
}

func TestServiceThatEndsIsStartedAgainWithoutWhatItLeft(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.run("a", `[ ! -e mended ] || { echo mended; exec sleep 600; }
		env -i HOME="$HOME" sleep 600 & echo $! >>pids; setsid sleep 600 & echo $! >>pids; echo oops >&2; exit 3`)
	var state State
	testkit.Eventually(t, "it is failing", func() bool {
		state = f.sync()["a"]
		return state.Status(f.record.All[0], false) == contract.ServiceFailing
	})
	testkit.Equal(t, "the exit code", *state.ExitCode, 3)
	testkit.Must(t, os.WriteFile(filepath.Join(f.workspace, "mended"), nil, 0o600))
	testkit.Contains(t, "the output", f.awaitOutput("a", "mended"), "oops\noops\noops\n")
	testkit.Equal(t, "something was left", slices.Contains(living(f.awaitPIDs("pids", 6)...), true), false)
}

func TestEndingAsksFirstAndThenKills(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.run("polite", `trap 'sleep 0.1; echo $$ >saved; exit' TERM; echo ready; while :; do sleep 600 & wait; done`)
	f.run("deaf", `trap '' TERM; setsid sleep 600 & echo ready; exec sleep 600`)
	f.awaitOutput("polite", "ready")
	f.awaitOutput("deaf", "ready")
	f.record = model.Services{Revision: f.record.Revision + 1}
	f.sync()
	_, err := os.Stat(filepath.Join(f.workspace, "saved"))
	testkit.Must(t, err)
	testkit.Equal(t, "the processes that are left", f.processes(""), nil)
}

func TestWhatACommandFinds(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const hostile = "it's $(touch x) `touch x` \"\\\n; *"
	testkit.Must(t, os.Mkdir(filepath.Join(f.workspace, "-"+hostile), 0o700))
	f.put(contract.PutServiceRequest{Name: "other", Command: "sleep 600", Env: map[string]string{"PRIVATE": "the other's"}})
	f.put(contract.PutServiceRequest{
		Name: "vite", Cwd: "-" + hostile, Port: testkit.ReservePort(t),
		Env: map[string]string{"TEXT": hostile, "IFS": "e", "_root": "/", "_session": "1"},
		Command: `printf '%s|' "$TEXT" "${PWD##*/}" "$PORT" "$#" # vite
			env | grep -c -e other -e AGENTMESH_[DMPW]; ls -l /proc/$$/fd/ | grep -c agentmesh-services
			timeout 0.05 cat; echo $?; sh -c 'kill -INT $$; echo ignored'; echo end; sleep 600`,
	})
	want := fmt.Sprintf("%s|-%[1]s|%d|0|0\n3\n124\nend\n", hostile, f.record.All[1].Port)
	testkit.Equal(t, "the output", f.awaitOutput("vite", "end\n"), want)
	testkit.Equal(t, "the processes that pkill -f vite would end", f.processes("vite"), nil)

	f.put(contract.PutServiceRequest{Name: "lost", Command: "echo ran", Cwd: "missing"})
	testkit.Equal(t, "it ran elsewhere", strings.Contains(f.awaitOutput("lost", "cwd is not a directory"), "ran"), false)
}

func TestOutputIsBounded(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.run("a", "seq 1000000; exec sleep 600")
	output := f.awaitOutput("a", "\n999999\n1000000\n")
	testkit.Equal(t, "the size of the output", len(output), contract.MaxServiceOutput)
	logs, _ := filepath.Glob(filepath.Join(f.temp, ".agentmesh-services-*/a/*"))
	testkit.Equal(t, "the files", len(logs), 8)
	for _, log := range logs {
		if info, err := os.Stat(log); err != nil || info.Size() > 576<<10 {
			t.Errorf("%s: %v, %v", log, info, err)
		}
	}
}

func TestPortOfAnotherProcessIsNotTheServices(t *testing.T) {
	t.Parallel()
	f, port := newFixture(t), testkit.ReservePort(t)
	other, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	testkit.Must(t, err)
	defer other.Close()
	state := f.put(contract.PutServiceRequest{Name: "a", Command: "sleep 600", Port: port})
	testkit.Equal(t, "the status", state.Status(f.record.All[0], true), contract.ServiceStarting)
	other.Close()
	testkit.Eventually(t, "the port is free", func() bool { return !f.sync()["a"].PortTaken })
}

func TestACopyOfAServicesVariablesMarksNobody(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.run("a", "env | grep ^AGENTMESH_SERVICE=; sleep 600")
	script := "setsid sh -c 'echo $$ >pids; exec sleep 600' >/dev/null 2>&1 &"
	_, err := f.Exec(testkit.Context(t), providers.Command{Script: script, Env: map[string]string{"LOG": "\n" + f.awaitOutput("a", "/a/")}})
	testkit.Must(t, err)
	bystander := f.awaitPIDs("pids", 1)
	f.delete("a")
	testkit.Equal(t, "what is left", f.processes(""), bystander)
}

func TestMissingProgramIsNamed(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.path = t.TempDir()
	for _, name := range []string{"base64", "cat", "cksum", "dd"} {
		program, err := exec.LookPath(name)
		testkit.Must(t, err)
		testkit.Must(t, os.Symlink(program, filepath.Join(f.path, name)))
	}
	testkit.Contains(t, "the refusal", testkit.Refused(t, f.Check(testkit.Context(t), ""), contract.Unsupported).Message, "need flock,")
}

func TestFullDiskHoldsUpNoService(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	f := newFixture(t)
	f.temp = t.TempDir()
	testkit.Must(t, syscall.Mount("tmpfs", f.temp, "tmpfs", 0, "size=64k"))
	defer func() { testkit.Must(t, syscall.Unmount(f.temp, syscall.MNT_DETACH)) }()
	f.run("a", "seq 200000; "+noted)
	pids := f.awaitPIDs("pids", 1)
	testkit.Equal(t, "the ends of a service that has filled the disk", f.sync()["a"].Ends, 0)
	testkit.Equal(t, "another cannot start", f.run("b", noted).Unstarted, true)
	f.delete("a")
	testkit.Equal(t, "the deleted service runs", living(pids...), []bool{false})
	testkit.Equal(t, "the other has started", f.sync()["b"].Up, true)
}
