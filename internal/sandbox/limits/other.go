//go:build !linux

package limits

// ReadHost returns nothing, since only a sandbox on Linux has limits.
func ReadHost(string) (Host, error) { return Host{}, nil }
