//go:build !linux

package archive

import "os"

// isReadOnlyMount is false, since only sandboxes on Linux have the host's folders mounted in them.
func isReadOnlyMount(*os.File) bool { return false }
