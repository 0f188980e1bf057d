package wait

import (
	"fmt"
	"runtime/debug"
)

// Catch runs task, and returns its panic, if it has one, as an error with the stack.
// It is for a goroutine that serves one caller, whose fault must not end the process for all others.
func Catch(task func()) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	task()
	return nil
}
