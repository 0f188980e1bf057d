package wait

import (
	"fmt"
	"runtime/debug"
)

// Catch runs task, and returns its panic, if any, as an error with the stack. Use it in a goroutine that serves one
// caller, so that a fault there does not end the process for all the others.
func Catch(task func()) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	task()
	return nil
}
