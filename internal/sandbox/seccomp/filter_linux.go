package seccomp

import (
	"fmt"
	"os"
	"runtime"
	"unsafe"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// Install filters the system calls of this thread, and of all that it starts or execs, for good.
// The caller must have locked its goroutine to the thread, and set no_new_privs.
func Install() error {
	instructions, err := assemble(runtime.GOARCH)
	if err != nil {
		return err
	}
	raw, err := bpf.Assemble(instructions)
	if err != nil {
		return err
	}
	filter := make([]unix.SockFilter, len(raw))
	for i, each := range raw {
		filter[i] = unix.SockFilter{Code: each.Op, Jt: each.Jt, Jf: each.Jf, K: each.K}
	}
	program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	// Without this flag, kernels before 5.16 turn off some speculation in a filtered process, which slows all its work.
	const flags = unix.SECCOMP_FILTER_FLAG_SPEC_ALLOW
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, flags, uintptr(unsafe.Pointer(program))); errno != 0 {
		return fmt.Errorf("%w (the kernel needs CONFIG_SECCOMP_FILTER)", os.NewSyscallError("seccomp", errno))
	}
	return nil
}

// abis lists, by GOARCH, the ABIs in which a sandbox may call the kernel. Each numbers the calls in its own way.
var abis = map[string][]*arch.Info{
	"amd64": {arch.X86_64, arch.I386},
	"arm64": {arch.AARCH64},
}

// newestCall is the last system call that the policy was written for. Later ones fail as on a kernel that lacks them.
// So do those of x32, whose numbers have a high bit set.
const newestCall = "open_tree_attr"

// assemble returns the filter for a GOARCH. It joins the library's programs by itself, because the library's Policy
// knows one ABI, lets the others pass if it allows by default, and compares all 64 bits of an argument that has 32.
func assemble(goarch string) ([]bpf.Instruction, error) {
	if abis[goarch] == nil {
		return nil, fmt.Errorf("there is no filter for %s; run the worker on amd64 or arm64", goarch)
	}
	const numberOffset, abiOffset = 0, 4 // These are in the kernel's struct seccomp_data.
	filter := []bpf.Instruction{bpf.LoadAbsolute{Off: abiOffset, Size: 4}}
	for _, abi := range abis[goarch] {
		checks, err := checksOf(abi)
		if err != nil {
			return nil, err
		}
		filter = append(filter,
			bpf.JumpIf{Cond: bpf.JumpEqual, Val: uint32(abi.ID), SkipTrue: 1},
			bpf.Jump{Skip: uint32(1 + len(checks))},
			bpf.LoadAbsolute{Off: numberOffset, Size: 4})
		filter = append(filter, checks...)
	}
	return append(filter, bpf.RetConstant{Val: uint32(failWith(unix.ENOSYS))}), nil
}

func failWith(errno unix.Errno) seccomp.Action { return seccomp.ActionErrno | seccomp.Action(errno) }

// checksOf returns the instructions that decide on a call of one ABI. They begin with its number loaded.
func checksOf(abi *arch.Info) ([]bpf.Instruction, error) {
	p := seccomp.NewProgram()
	allow, socket, socketcall, personality := p.NewLabel(), p.NewLabel(), p.NewLabel(), p.NewLabel()
	fail := map[unix.Errno]seccomp.Label{unix.EPERM: p.NewLabel(), unix.ENOSYS: p.NewLabel()}
	on := func(call string, target seccomp.Label) {
		if number, exists := abi.SyscallNames[call]; exists {
			p.JmpIfTrue(bpf.JumpEqual, uint32(number), target)
		}
	}

	p.JmpIfTrue(bpf.JumpGreaterThan, uint32(abi.SyscallNames[newestCall]), fail[unix.ENOSYS])
	for _, group := range denials {
		for _, call := range group.calls {
			on(call, fail[group.errno])
		}
	}
	on("socket", socket)
	on("socketcall", socketcall)
	on("personality", personality)
	p.Ret(seccomp.ActionAllow)

	p.SetLabel(socket)
	p.LdLo(0)
	for _, family := range deniedFamilies {
		p.JmpIfTrue(bpf.JumpEqual, family, fail[unix.EPERM])
	}
	p.Ret(seccomp.ActionAllow)

	// This call of i386 has the family in memory, where no filter can look. So it may make no socket at all.
	const makeSocket = 1
	p.SetLabel(socketcall)
	p.LdLo(0)
	p.JmpIf(bpf.JumpEqual, makeSocket, fail[unix.EPERM], allow)

	p.SetLabel(personality)
	p.LdLo(0)
	p.JmpIfTrue(bpf.JumpEqual, personalityQuery, allow)
	p.JmpIfTrue(bpf.JumpBitsSet, ^uint32(personalityBits), fail[unix.EPERM])

	p.SetLabel(allow)
	p.Ret(seccomp.ActionAllow)
	for _, errno := range []unix.Errno{unix.EPERM, unix.ENOSYS} {
		p.SetLabel(fail[errno])
		p.Ret(failWith(errno))
	}
	return p.Assemble()
}
