// Package seccomp keeps a sandbox's processes from the system calls that they have no need of, so that less of the
// kernel is in their reach. docs/reference/seccomp.md says what that means for programs.
package seccomp
