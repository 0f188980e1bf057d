package shellvolume

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/sandbox/listeners"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/shellcall"
)

//go:embed ports.sh
var portsScript string

var portsLibrary = shellcall.Library(processesScript, portsScript)

const (
	// maxSockets bounds the listening sockets that are looked at. Their lines fit in the output that every executor keeps.
	maxSockets = 1024
	// maxProgramBytes is the most that Linux keeps of a process's name.
	maxProgramBytes = 15
	listTimeout     = 15 * time.Second
)

// ListeningPorts implements [providers.PortLister] with one command, which writes nothing.
// It names the program of a port if that has the marker, or descends from a process that has it.
func (v *Volume) ListeningPorts(ctx context.Context, sandboxID string) ([]providers.Listener, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*listTimeout)
	defer cancel()
	step := fmt.Sprintf("list_ports %s %t %d", v.marker(sandboxID), v.config.RunsAgents, maxSockets)
	command := providers.Command{
		Script:  shellcall.Script(`eval "$AGENTMESH_VOLUME"`, step),
		Env:     map[string]string{"AGENTMESH_VOLUME": portsLibrary},
		Timeout: contract.ToMillis(listTimeout),
	}
	return shellcall.Resend(ctx, func() ([]providers.Listener, error) {
		ran, err := v.executor.Exec(ctx, sandboxID, command)
		if err != nil {
			return nil, err
		}
		return parseListeners(ran.Stdout + "\n" + ran.Stderr)
	})
}

var errTooManySockets = errors.New("it lists too many sockets")

// parseListeners reads the reply of the script's list_ports, which the sandbox's user can forge.
func parseListeners(output string) ([]providers.Listener, error) {
	var table []byte
	programs := map[uint64]string{}
	err := shellcall.Parse(output, func(word, rest string) (err error) {
		switch word {
		case "@sockets":
			table, err = base64.StdEncoding.DecodeString(rest)
		case "@holder":
			number, name, _ := strings.Cut(rest, " ")
			if inode, err := strconv.ParseUint(number, 10, 64); err == nil {
				programs[inode] = cmp.Or(programs[inode], printable(name))
			}
		}
		if len(programs) > maxSockets || len(table) > contract.MaxBulkBytes {
			return errTooManySockets
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	sockets, byPort := listeners.Parse(table), map[int]providers.Listener{}
	for _, inode := range slices.Sorted(maps.Keys(sockets)) {
		port := int(sockets[inode].Port())
		byPort[port] = providers.Listener{Port: port, Program: cmp.Or(byPort[port].Program, programs[inode])}
	}
	if len(byPort) > maxSockets {
		return nil, fmt.Errorf("the sandbox's reply is damaged: %w", errTooManySockets)
	}
	return slices.Collect(maps.Values(byPort)), nil
}

// printable makes a process's name safe to show. It is never empty, which would say that the process is not the sandbox's own.
func printable(name string) string {
	name = strings.ToValidUTF8(name[:min(len(name), maxProgramBytes)], "?")
	return cmp.Or(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, name), "?")
}
