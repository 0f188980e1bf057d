package supervisor

import (
	"os"
	"syscall"
	"time"
)

// stopDescendants stops the descendants of this process, and adds to stopped those that were running. It stops
// a child only once its parent has stopped, since a shell that sees its child stop puts that job in the background.
func stopDescendants(stopped map[int]bool) {
	giveUp := time.Now().Add(pauseAnswerTimeout / 2)
	for time.Now().Before(giveUp) {
		children, settled := processesByParent(), true
		var visit func(parent int)
		visit = func(parent int) {
			for _, p := range children[parent] {
				// A process in state D waits in the kernel, as for a vforked child. Once signalled, it stops on its return.
				if p.state == "T" || p.state == "t" || p.state == "Z" || (p.state == "D" && stopped[p.pid]) {
					visit(p.pid)
				} else if syscall.Kill(p.pid, syscall.SIGSTOP) == nil {
					stopped[p.pid], settled = true, false
				}
			}
		}
		visit(os.Getpid())
		if settled {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

// continueDescendants wakes the given descendants, each before its parent.
func continueDescendants(stopped map[int]bool) {
	children := processesByParent()
	var visit func(parent int)
	visit = func(parent int) {
		for _, p := range children[parent] {
			visit(p.pid)
			if stopped[p.pid] {
				_ = syscall.Kill(p.pid, syscall.SIGCONT) // It may have been killed meanwhile.
			}
		}
	}
	visit(os.Getpid())
}
