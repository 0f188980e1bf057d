package confine

import (
	"fmt"
	"os"
	"syscall"
)

// TakeOver runs main and exits, if the executable was started again under this name.
// Calling it in init means that no program, and no test, has to remember to.
func TakeOver(name string, main func() error) {
	if os.Args[0] != name {
		return
	}
	if err := main(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		syscall.Exit(1)
	}
	syscall.Exit(0)
}
