//go:build !linux

package embedded

import "errors"

// allocatePastEnd needs Linux. Elsewhere the store gets its room when [Keeper] restarts the server.
func allocatePastEnd(string, int64) error { return errors.ErrUnsupported }
