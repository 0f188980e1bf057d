package seccomp

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/elastic/go-seccomp-bpf/arch"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

const allowed unix.Errno = 0

// filterOf returns a function that interprets a GOARCH's filter for a call with one argument.
func filterOf(t *testing.T, goarch string) func(abi *arch.Info, number int, argument uint64) unix.Errno {
	instructions, err := assemble(goarch)
	testkit.Must(t, err)
	vm, err := bpf.NewVM(instructions)
	testkit.Must(t, err)
	return func(abi *arch.Info, number int, argument uint64) unix.Errno {
		// This is the start of a little-endian seccomp_data, but the interpreter reads each word as big-endian.
		data, err := binary.Append(nil, binary.BigEndian,
			[]uint32{uint32(number | abi.SeccompMask), uint32(abi.ID), 0, 0, uint32(argument), uint32(argument >> 32)})
		testkit.Must(t, err)
		verdict, err := vm.Run(data)
		testkit.Must(t, err)
		if action := uint32(verdict) & unix.SECCOMP_RET_ACTION_FULL; action != unix.SECCOMP_RET_ALLOW && action != unix.SECCOMP_RET_ERRNO {
			t.Fatalf("call %d of %s gets the action %#x", number, abi.Name, action)
		}
		return unix.Errno(verdict & unix.SECCOMP_RET_DATA)
	}
}

func deniedCalls() map[string]unix.Errno {
	denied := map[string]unix.Errno{}
	for _, group := range denials {
		for _, call := range group.calls {
			denied[call] = group.errno
		}
	}
	return denied
}

func TestEveryCallOfEveryABI(t *testing.T) {
	t.Parallel()
	denied := deniedCalls()
	for goarch, served := range abis {
		decide := filterOf(t, goarch)
		for _, abi := range []*arch.Info{arch.X86_64, arch.I386, arch.X32, arch.AARCH64, arch.ARM} {
			for number, call := range abi.SyscallNumbers {
				want := denied[call]
				if !slices.Contains(served, abi) {
					want = unix.ENOSYS
				}
				testkit.Equal(t, call+" of "+abi.Name+" on "+goarch, decide(abi, number, 0), want)
			}
			testkit.Equal(t, "a future call of "+abi.Name, decide(abi, abi.SyscallNames[newestCall]+1, 0), unix.ENOSYS)
		}
	}
}

func TestNoDeniedCallIsMisspelled(t *testing.T) {
	t.Parallel()
	for call := range deniedCalls() {
		_, in64 := arch.X86_64.SyscallNames[call]
		if _, in32 := arch.I386.SyscallNames[call]; !in64 && !in32 {
			t.Errorf("there is no call %s", call)
		}
	}
}

func TestArguments(t *testing.T) {
	t.Parallel()
	const readImpliesExec, socketcallSocket, socketcallConnect = 0x400000, 1, 3
	for goarch, served := range abis {
		decide := filterOf(t, goarch)
		for _, test := range []struct {
			call     string
			argument uint64
			want     unix.Errno
		}{
			{"socket", unix.AF_INET, allowed},
			{"socket", unix.AF_NETLINK, allowed},
			{"socket", unix.AF_ALG, unix.EPERM},
			{"socket", unix.AF_VSOCK, unix.EPERM},
			{"socket", 1<<32 | unix.AF_VSOCK, unix.EPERM}, // The kernel ignores the upper half.
			{"socketcall", socketcallSocket, unix.EPERM},
			{"socketcall", socketcallConnect, allowed},
			{"personality", personalityQuery, allowed},
			{"personality", addrNoRandomize | perLinux32, allowed},
			{"personality", addrNoRandomize | readImpliesExec, unix.EPERM},
		} {
			for _, abi := range served {
				if number, exists := abi.SyscallNames[test.call]; exists {
					if got := decide(abi, number, test.argument); got != test.want {
						t.Errorf("%s(%#x) of %s: got the error %d, want %d", test.call, test.argument, abi.Name, got, test.want)
					}
				}
			}
		}
	}
}

func TestOtherArchitecturesAreRefused(t *testing.T) {
	t.Parallel()
	if _, err := assemble("riscv64"); err == nil {
		t.Error("it has a filter")
	}
}
