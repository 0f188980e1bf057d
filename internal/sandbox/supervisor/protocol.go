// Package supervisor is the process that keeps one local sandbox, and the
// client through which workers reach it.
//
// A supervisor outlives workers. It starts each named process at most once,
// and spools its output so that any worker can read on from any offset. In a
// confined sandbox it is PID 1, and holds the sandbox to its limits.
//
// A confined sandbox also has a proxy, outside its namespaces, which serves a
// listener that the supervisor opened inside them. It too outlives workers.
//
// The supervisor and the proxy are both the calling program, started again under
// another name. A program that imports this package can act as either.
//
// A worker uses [Sandbox] to start, stop, wake and remove a sandbox, [Client]
// to call its supervisor, and [Proxy] to operate its proxy.
package supervisor

import (
	"encoding/binary"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/internal/sandbox/confine"
	"github.com/agentmesh/agentmesh/internal/sandbox/limits"
)

// The names under which the executable is started again.
const (
	supervisorName = "agentmesh-supervisor"
	proxyName      = "agentmesh-egress-proxy"
)

// A supervisor inherits its socket and its lock, so that neither has a path inside the sandbox.
// A proxy inherits its own socket and lock, its link to the supervisor, and the journal of closed routes.
const (
	listenerFD = confine.FirstExtraFD + iota
	lockFD
	linkFD
	journalFD
)

// settings arrive on standard input, which keeps secrets off the disk and out of process lists.
type settings struct {
	Workspace string            `json:"workspace"`
	Home      string            `json:"home"`
	Temp      string            `json:"temp"`
	Env       map[string]string `json:"env"`
	HomeFiles map[string]string `json:"homeFiles,omitzero"`
	Deadline  time.Time         `json:"deadline"`
	// Generation is that of the instance. Commands for an earlier one are refused.
	Generation int `json:"generation"`
	// StrayMarker is the sandbox's [killer.strayMarker].
	StrayMarker uint64 `json:"strayMarker"`
	// Proxy is the address inside the sandbox at which the egress proxy is reached, or "" if there is none.
	Proxy string `json:"proxy"`
	Exact bool   `json:"exact,omitzero"`
	// Limits are set only for a confined sandbox. Cgroup says that it has a cgroup, and Image that it has an image.
	Limits limits.Limits `json:"limits,omitzero"`
	Cgroup bool          `json:"cgroup,omitzero"`
	Image  bool          `json:"image,omitzero"`
	// Landlock, if set, is what the supervisor limits itself and its commands to.
	Landlock *confine.Access `json:"landlock,omitzero"`
}

// ownDirs returns the directories that hold all the files which an ordinary sandbox has written.
func (s settings) ownDirs() []string {
	dirs := []string{s.Workspace, s.Home, s.Temp}
	if s.Image {
		dirs = append(dirs, confine.ImageChanges)
	}
	return dirs
}

// The control API is HTTP on a unix socket. It has a version because a
// supervisor outlives upgrades of the workers.
const (
	pathPing      = "/v1/ping"
	pathShutdown  = "/v1/shutdown"
	pathPause     = "/v1/pause"
	pathExec      = "/v1/exec"
	pathFile      = "/v1/file"
	pathProcesses = "/v1/processes/"
	pathLink      = "/v1/link"
	pathTransfer  = "/v1/transfer"
	pathArchive   = "/v1/archive"
	pathDial      = "/v1/dial"

	// pathRoutes is on the proxy's socket.
	pathRoutes = "/v1/routes/"
)

// A process's output is a sequence of frames: a kind, a big-endian length and that many bytes.
const (
	frameStdout byte = 1
	frameStderr byte = 2
	// frameExit comes last, and holds a providers.Exit as JSON.
	frameExit byte = 3
	// frameWarning holds a contract.Warning as JSON.
	frameWarning byte = 4

	frameHeaderSize = 5
	maxFrameData    = 32 << 10
)

func appendFrame(frames []byte, kind byte, data []byte) []byte {
	frames = append(slices.Grow(frames, frameHeaderSize+len(data)), kind)
	return append(binary.BigEndian.AppendUint32(frames, uint32(len(data))), data...)
}
