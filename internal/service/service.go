// Package service keeps commands running in a sandbox, through nothing but a provider's Exec.
//
// A shell script in the sandbox starts a keeper for each service, which runs its command again whenever that ends.
// Keepers need no worker. The script's one call that changes anything takes the whole list of services, and is safe to repeat.
package service

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/base64"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/providers"
)

//go:embed service.sh
var script string

// Timeout bounds one call in the sandbox. Ending a service that resists takes five seconds, and calls wait for each other.
const Timeout = 30 * time.Second

// Sandbox is one instance of an environment. Its methods return errors as a provider does.
type Sandbox struct {
	// Exec runs a command in the instance's sandbox.
	Exec          func(context.Context, providers.Command) (contract.ExecReply, error)
	EnvironmentID string
	Generation    int
	// Cwd is that of the services that name none.
	Cwd string
}

// Check refuses a sandbox that lacks a program which keepers need, and a directory in which no command can start.
func (s Sandbox) Check(ctx context.Context, cwd string) error {
	_, err := s.call(ctx, providers.Command{Script: "check; echo @done", Cwd: cmp.Or(cwd, s.Cwd)})
	return err
}

// Sync makes the sandbox run the record's services and no others, and returns the state of each by its name.
// It does not wait for their ports. If the sandbox has already seen a later record or instance, it changes nothing.
func (s Sandbox) Sync(ctx context.Context, record model.Services) (map[string]State, error) {
	variables := map[string]string{}
	var wanted []string
	for i, service := range record.All {
		wanted = append(wanted, s.label(service)+"/"+strconv.Itoa(service.Port))
		variables["AGENTMESH_DEFINITION_"+strconv.Itoa(i+1)] = s.definition(service)
	}
	variables["AGENTMESH_WANTED"] = strings.Join(wanted, " ")
	step := fmt.Sprintf("sync_services %s %d %d", shellword.Quote(s.EnvironmentID), s.Generation, record.Revision)
	output, err := s.call(ctx, providers.Command{Script: step, Env: variables})
	if err != nil {
		return nil, err
	}
	return parseStates(output, record), nil
}

// label tells a service from its other versions, and from what was started for another instance.
func (s Sandbox) label(service model.Service) string {
	return fmt.Sprintf("%s/%s.%d.%d", nameInSandbox(service), s.EnvironmentID, s.Generation, service.Version)
}

// nameInSandbox has no dots, because the script uses it in patterns.
func nameInSandbox(service model.Service) string { return strings.ReplaceAll(service.Name, ".", ",") }

// definition returns the script of one run. The service's variables are set only there, where they cannot disturb its keeper.
func (s Sandbox) definition(service model.Service) string {
	var run strings.Builder
	run.WriteString("unset AGENTMESH_DEFINITION; ")
	if cwd := cmp.Or(service.Cwd, s.Cwd); cwd != "" {
		if !path.IsAbs(cwd) {
			cwd = "./" + cwd // This keeps CDPATH out of it, and lets the name begin with a hyphen.
		}
		fmt.Fprintf(&run, "cd %s 2>/dev/null || %s; ", shellword.Quote(cwd),
			shellword.Fail("agentmesh: the service's cwd is not a directory that it can enter"))
	}
	variables := map[string]string{}
	if service.Port != 0 {
		variables["PORT"] = strconv.Itoa(service.Port)
	}
	maps.Copy(variables, service.Env)
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		fmt.Fprintf(&run, "export %s=%s; ", name, shellword.Quote(variables[name]))
	}
	// The space keeps a command that begins with a hyphen from being taken for an option.
	return run.String() + "eval " + shellword.Quote(" "+service.Command)
}

// Listening returns those of the services' ports on which something listens. It is for a sandbox whose provider cannot list ports.
func (s Sandbox) Listening(ctx context.Context, record model.Services) (listeners []providers.Listener, _ error) {
	step := "print_listening"
	for _, service := range record.All {
		step += " " + strconv.Itoa(service.Port)
	}
	output, err := s.call(ctx, providers.Command{Script: step})
	for _, service := range record.All {
		if slices.Contains(strings.Fields(output), strconv.Itoa(service.Port)) {
			listeners = append(listeners, providers.Listener{Port: service.Port})
		}
	}
	return listeners, err
}

// Output returns the end of what this version of a service has printed in this instance, with the secrets masked.
func (s Sandbox) Output(ctx context.Context, service model.Service, secrets []string) (string, error) {
	variables := map[string]string{"AGENTMESH_WANTED": s.label(service)}
	encoded, err := s.call(ctx, providers.Command{Script: "print_log " + strconv.Itoa(readBytes), Env: variables})
	if err != nil {
		return "", err
	}
	output, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return "", fmt.Errorf("decode a service's output: %w", err)
	}
	return presentable(output, secrets), nil
}

// call runs the command's script after the package's own, and returns what it printed before its last line.
// Only that short script shows in a list of processes.
func (s Sandbox) call(ctx context.Context, command providers.Command) (string, error) {
	variables := map[string]string{"AGENTMESH_SERVICES": script}
	maps.Copy(variables, command.Env)
	command.Script = `eval "$AGENTMESH_SERVICES"; exec 2>/dev/null; ` + command.Script
	command.Env, command.Generation, command.Timeout = variables, s.Generation, contract.ToMillis(Timeout)
	reply, err := s.Exec(ctx, command)
	if err != nil {
		return "", err
	}
	if output, done := strings.CutSuffix(reply.Stdout, "@done\n"); done {
		return output, nil
	}
	if tool, lacks := strings.CutPrefix(reply.Stdout, "@refused lacks "); lacks {
		return "", contract.Errorf(contract.Unsupported,
			"services need %.32s, which the sandbox lacks; use an image or a template that has it", strings.TrimSpace(tool))
	}
	if reply.Stdout == "@refused unwritable\n" {
		return "", ErrNoRoom
	}
	return "", fmt.Errorf("the script for services ended early with code %d: %.200s", reply.ExitCode, reply.Stderr)
}

// ErrNoRoom says that a keeper could not be started.
var ErrNoRoom = contract.Errorf(contract.FailedPrecondition,
	"the sandbox has no room to start a service; free some of its disk, check that its temporary folder is writable, and try again")
