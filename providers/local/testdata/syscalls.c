// Makes harmless system calls, and prints the outcome of each.
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static void report(const char *what, long result) { printf("%s: %s\n", what, result < 0 ? strerrorname_np(errno) : "ok"); }

// Does to a child what a debugger does.
static void debug(void) {
	static long word = 42, copy;
	struct iovec from = {&word, sizeof word}, to = {&copy, sizeof copy};
	report("personality(ADDR_NO_RANDOMIZE)", personality(ADDR_NO_RANDOMIZE));
	pid_t child = fork();
	if (child == 0) {
		ptrace(PTRACE_TRACEME, 0, 0, 0);
		_exit(raise(SIGSTOP));
	}
	waitpid(child, NULL, WUNTRACED);
	report("ptrace", ptrace(PTRACE_PEEKDATA, child, &word, 0));
	report("process_vm_readv", process_vm_readv(child, &to, 1, &from, 1, 0));
	kill(child, SIGKILL);
}

#ifdef __x86_64__
static long syscall32(long number, long argument) {
	int result;
	__asm__ volatile("int $0x80" : "=a"(result) : "a"(number), "b"(argument), "c"(0), "d"(0) : "memory", "r8", "r9", "r10", "r11");
	errno = -result;
	return result;
}
#endif

int main(int count, char **arguments) {
#ifdef __x86_64__
	if (count > 1) {
		report("getpid", syscall32(20, 0));
		report("io_uring_setup", syscall32(425, 0));
		report("socketcall(SYS_SOCKET)", syscall32(102, 1));
		return 0;
	}
#endif
	// Without the filter, each of these succeeds, or fails for its arguments.
	report("io_uring_setup", syscall(SYS_io_uring_setup, 0, NULL));
	report("userfaultfd", syscall(SYS_userfaultfd, -1));
	report("bpf", syscall(SYS_bpf, -1, NULL, 0));
	report("perf_event_open", syscall(SYS_perf_event_open, NULL, 0, -1, -1, -1));
	report("keyctl", syscall(SYS_keyctl, -1));
	report("pidfd_getfd", syscall(SYS_pidfd_getfd, -1, -1, 0));
	report("socket(AF_VSOCK)", socket(AF_VSOCK, -1, 0));
	report("personality(READ_IMPLIES_EXEC)", personality(READ_IMPLIES_EXEC));
	debug();
}
