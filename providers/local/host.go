package local

import "github.com/agentmesh/agentmesh/internal/sandbox/confine"

// CheckHostConfinement returns nil if the provider "host" confines its sandboxes' files on this machine, which it
// does by Landlock. Otherwise it says why not, and commands on "host" can use every file of the worker's user.
func CheckHostConfinement() error { return confine.CheckLandlock() }
