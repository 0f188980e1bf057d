package supervisor

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/sandbox/limits"
)

const (
	// clockTick is the unit in which the kernel counts CPU time.
	clockTick = 10 * time.Millisecond
	// blockBytes is the unit in which it counts the writes of processes that have ended.
	blockBytes = 512
	// samplePeriod spans enough ticks for the difference between two samples to be meaningful.
	samplePeriod = 100 * time.Millisecond
)

// family is all that one command has started, also once that command has ended.
// It is known by the command's marker or, for an orphan that has dropped that, by its session.
type family struct {
	marker  marker
	session int
}

// isMarked is also false for a process that was sampled in the middle of an exec, when its marker could not be read.
func (f family) isMarked() bool { return f.marker != marker{} }

// member is one process in a sample.
type member struct {
	processInfo
	family family
	// memory includes the files in memory that it holds open.
	memory  int64
	written limits.Writes
}

// sample is what the supervisor's descendants use at one moment. It does not change once it is taken.
type sample struct {
	at      time.Time
	members map[int]member
	// cpu and toDisk are their totals so far, including processes that have ended.
	cpu    time.Duration
	toDisk int64
	memory int64
	tasks  int64
	open   limits.OpenFiles
}

// takeSample reads /proc. An orphan keeps the marker that it had in the earlier sample. commands has those that are running, by pid.
func takeSample(config settings, earlier sample, commands map[int]*process) sample {
	s := sample{at: time.Now(), members: map[int]member{}, open: limits.NewOpenFiles()}
	var reaped syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_CHILDREN, &reaped) // It fails only on a wrong argument.
	s.cpu = time.Duration(reaped.Utime.Nano() + reaped.Stime.Nano())
	s.toDisk = reaped.Oublock * blockBytes

	var resident limits.Memory
	children := processesByParent()
	var visit func(p processInfo, kin family)
	visit = func(p processInfo, kin family) {
		m := member{processInfo: p, family: kin}
		if !p.dying {
			own := limits.Resident(p.pid)
			m.memory, resident = own.With(s.open.Add(p.pid)), resident.Plus(own)
		}
		s.cpu += p.cpu
		s.tasks += int64(p.threads)
		for _, child := range children[p.pid] {
			visit(child, kin)
		}
		// A child that has ended meanwhile has passed its writes to this process, which must therefore be read last.
		m.written = limits.Written(p.pid)
		m.dying = m.dying || errors.Is(syscall.Kill(p.pid, 0), syscall.ESRCH) // It may have ended since it was listed.
		s.members[p.pid] = m
		s.toDisk += m.written.ToDisk
	}
	for _, p := range children[os.Getpid()] {
		if p.state == "Z" && p.threads == 1 { // The reaper is about to collect it.
			s.cpu += p.cpu
		} else if known := earlier.members[p.pid].family; known.isMarked() {
			visit(p, known)
		} else {
			visit(p, familyOf(p, config.Exact, commands))
		}
	}
	s.memory = s.totalMemory(config, resident)
	return s
}

// totalMemory takes the slower and truer measure only if the quick one, which is never less, is past the limit.
func (s sample) totalMemory(config settings, resident limits.Memory) int64 {
	if config.Limits == (limits.Limits{}) {
		return resident.With(0) // Its shared memory may be the host's.
	}
	files := limits.SharedFiles(s.open, !config.Exact) // An exact sandbox's /dev/shm is part of its disk.
	if !exceeds(resident.With(files), config.Limits.MemoryMB*limits.MB) {
		return resident.With(files)
	}
	var proportional limits.Memory
	for pid, m := range s.members {
		if own := limits.Proportional(pid); !m.dying && !s.borrowsParents(m, own) {
			proportional = proportional.Plus(own)
		}
	}
	return proportional.With(files)
}

// borrowsParents reports whether a process runs in its parent's own memory, as one that vfork or posix_spawn has made does until
// its exec. Unlike after a fork, the kernel then shows all of that memory for each of the two, undivided.
func (s sample) borrowsParents(m member, own limits.Memory) bool {
	parent := s.members[m.parent]
	if parent.addressSpace != m.addressSpace {
		return false
	}
	nearly := func(a, b int64) bool { return max(a, b)-min(a, b) <= max(a, b)/10 }
	return nearly(own.Private, limits.Proportional(parent.pid).Private) && nearly(own.Private, limits.Resident(parent.pid).Private)
}

// exceeds takes a limit of 0 as none.
func exceeds(use, limit int64) bool { return limit > 0 && use > limit }

// familyOf returns the family of one of the supervisor's own children, which is a command or an orphan.
func familyOf(p processInfo, exact bool, commands map[int]*process) family {
	if command := commands[p.session]; command != nil {
		return family{marker: command.marker}
	}
	var limit unix.Rlimit
	if exact && unix.Prlimit(p.pid, unix.RLIMIT_LOCKS, nil, &limit) == nil {
		return family{marker: marker{lockLimit: limit.Cur}}
	}
	environment, _ := os.ReadFile("/proc/" + strconv.Itoa(p.pid) + "/environ")
	for variable := range bytes.SplitSeq(environment, []byte{0}) {
		if bytes.HasPrefix(variable, []byte(markerPrefix)) {
			return family{marker: marker{variable: string(variable)}}
		}
	}
	return family{session: p.session}
}

func (s sample) coresSince(earlier sample) float64 {
	return max(0, s.cpu-earlier.cpu).Seconds() / s.at.Sub(earlier.at).Seconds()
}

// largest returns the wanted process that has the most memory, or the zero value.
func (s sample) largest(wanted func(member) bool) (most member) {
	for _, m := range s.members {
		if m.memory > most.memory && wanted(m) {
			most = m
		}
	}
	return most
}

// mostTasks returns the family that has the most processes and threads.
func (s sample) mostTasks() family {
	tasks := map[family]int64{}
	for _, m := range s.members {
		tasks[m.family] += int64(m.threads)
	}
	return highest(tasks)
}

func highest(amounts map[family]int64) (top family) {
	most := int64(-1)
	for kin, amount := range amounts {
		if amount > most {
			top, most = kin, amount
		}
	}
	return top
}

// workSince returns the families that have done anything since an earlier sample, with the bytes that each has written
// anywhere, and to the disk.
func (s sample) workSince(earlier sample) (anywhere, toDisk map[family]int64) {
	anywhere, toDisk = map[family]int64{}, map[family]int64{}
	for pid, m := range s.members {
		if before, known := earlier.members[pid]; !known || m.cpu != before.cpu || m.written != before.written {
			anywhere[m.family] += m.written.Anywhere - before.written.Anywhere
			toDisk[m.family] += m.written.ToDisk - before.written.ToDisk
		}
	}
	return anywhere, toDisk
}

// hiddenWriters returns the families that have a process which has run since an earlier sample, and whose writes cannot be seen.
func (s sample) hiddenWriters(earlier sample) (hidden []family) {
	for pid, m := range s.members {
		if before := earlier.members[pid]; m.written.Hidden && (!before.written.Hidden || m.cpu != before.cpu) {
			hidden = append(hidden, m.family)
		}
	}
	return hidden
}

// stirredSince reports whether more has happened since an earlier sample than an idle program's timers do.
func (s sample) stirredSince(earlier sample) bool {
	const idleCores, idleBytes = 0.02, 4 << 10
	for pid, m := range s.members {
		if before, known := earlier.members[pid]; !known || m.written.Anywhere-before.written.Anywhere > idleBytes {
			return true
		}
	}
	return len(s.members) != len(earlier.members) || s.coresSince(earlier) > idleCores || s.open.OnDisk() != earlier.open.OnDisk()
}
