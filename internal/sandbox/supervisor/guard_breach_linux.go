package supervisor

import (
	"syscall"

	"github.com/agentmesh/agentmesh/internal/sandbox/limits"
	"github.com/agentmesh/agentmesh/providers"
)

// These methods of a guard find who has caused a breach, and end them. Their caller holds the guard's lock.

// freeMemory kills the largest process, as the kernel would.
func (g *guard) freeMemory() {
	victim := g.last.largest(func(member) bool { return true })
	limits.ReleaseSegments(victim.pid)
	if victim.pid != 0 {
		_ = syscall.Kill(victim.pid, syscall.SIGKILL) // It may just have ended.
		g.failForMemory(g.config.Limits.MemoryPassed(), victim.family)
	}
}

// explainKernelKill finds the command whose process the kernel has killed. The kernel does not say which that was.
func (g *guard) explainKernelKill(before sample, atOwnBound bool) {
	victim := before.largest(func(m member) bool {
		now, alive := g.last.members[m.pid]
		return !alive || now.dying
	})
	if !atOwnBound {
		g.failForMemory(limits.HostMemoryGone(), victim.family)
		return
	}
	limits.ReleaseSegments(victim.pid)
	const leastShare = 16 // A process that had less than this part of the limit has more likely just ended.
	if victim.memory*leastShare > g.config.Limits.MemoryMB*limits.MB {
		g.failForMemory(g.config.Limits.MemoryPassed(), victim.family)
		return
	}
	g.failForMemory(g.config.Limits.MemoryPassed(), g.busyCommands(before)...) // It came and went between two samples.
}

// failForMemory ends the commands that have lost a process, unless they can do without it.
func (g *guard) failForMemory(breach providers.Breach, families ...family) {
	var fragile []family
	for _, kin := range families {
		if command := g.commandOf(kin); command != nil && !command.resilient {
			fragile = append(fragile, kin)
		}
	}
	g.endFamilies(breach, fragile...)
}

func (g *guard) commandOf(kin family) *process {
	for _, command := range g.commands {
		if command.marker == kin.marker {
			return command
		}
	}
	return nil
}

// busyCommands returns the families of the commands that have done anything since an earlier sample, or have exited.
func (g *guard) busyCommands(earlier sample) (busy []family) {
	worked, _ := g.last.workSince(earlier)
	for _, command := range g.commands {
		if _, didWork := worked[family{marker: command.marker}]; didWork {
			busy = append(busy, family{marker: command.marker})
		}
	}
	return append(busy, g.exitedCommands()...)
}

// exitedCommands returns the families of the commands that wait for their last check. What they have done is in no sample.
func (g *guard) exitedCommands() (exited []family) {
	for pid, command := range g.commands {
		if m, listed := g.last.members[pid]; !listed || m.dying {
			exited = append(exited, family{marker: command.marker})
		}
	}
	return exited
}

// endFamilies kills some families and fails their commands. It tells the other commands, which may have relied on what has gone.
func (g *guard) endFamilies(breach providers.Breach, families ...family) {
	ended := map[family]bool{}
	for _, kin := range families {
		ended[kin] = true
	}
	for _, command := range g.commands {
		command.learnOf(breach, ended[family{marker: command.marker}])
	}
	for kin := range ended {
		killFamily(kin, g.last)
	}
	g.children.reap() // Until then they count as processes.
	g.resample()
}

// killFamily returns once a family's processes are dead.
func killFamily(kin family, in sample) {
	// A signal to a group also reaches the children that are just being forked, which a fork loop would otherwise outrun.
	for _, m := range in.members {
		if m.family == kin && m.group > 1 {
			_ = syscall.Kill(-m.group, syscall.SIGKILL)
		}
	}
	killMatching(func(p processInfo) (matches, known bool) {
		if sampled := in.members[p.pid].family; sampled == kin || sampled.isMarked() {
			return sampled == kin, true
		}
		if !kin.isMarked() {
			return p.session == kin.session, true
		}
		return kin.marker.isOn(p.pid)
	})
}
