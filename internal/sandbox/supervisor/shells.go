package supervisor

import (
	"cmp"
	"crypto/rand"
	"maps"
	"net/http"
	"os"
	"syscall"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// maxInlineScript stays below the 128 KiB that Linux allows one argument.
const maxInlineScript = 100 << 10

// shells starts shell commands in the workspace, with the sandbox's variables.
type shells struct {
	workspace workspace
	env       map[string]string
	temp      string
	guard     *guard
	// generation is that of the instance.
	generation int
}

// readCommand refuses a command that was meant for an earlier instance.
func (s shells) readCommand(r *http.Request) (command providers.Command, _ error) {
	if err := readJSON(r.Body, &command); err != nil {
		return command, err
	}
	if isPast(command.Generation, s.generation) {
		return command, providers.ErrNotFound
	}
	return command, nil
}

// exec serves [providers.Executor]. The command runs to its end even if the worker goes away.
func (s shells) exec(w http.ResponseWriter, r *http.Request) error {
	command, err := s.readCommand(r)
	if err != nil {
		return err
	}
	command.Input = false // An exec has no name, so nobody could write to it.
	var output capture
	p, err := s.start(command, &output)
	if err != nil {
		return err
	}
	exit := p.wait()
	reply := contract.ExecReply{
		ExitCode: exit.Code,
		TimedOut: exit.TimedOut,
		Stdout:   contract.Text(output.stdout),
		Stderr:   contract.Text(output.stderr),
	}
	if exit.Breach.Reason != "" {
		const killed = 128 + int(syscall.SIGKILL)
		reply.ExitCode = cmp.Or(reply.ExitCode, killed) // It may have ended well, just after it passed the limit.
		reply.Stderr += "agentmesh: " + exit.Breach.Message + "\n"
	}
	_, err = w.Write(jsonx.MustMarshal(reply.Fit()))
	return err
}

// start starts a command whose output goes to a sink.
func (s shells) start(command providers.Command, output sink) (*process, error) {
	dir, err := s.workspace.directory(command.Cwd)
	if err != nil {
		return nil, err
	}
	stdin, stdinWriter, err := standardInput(command)
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	script, scriptFile, err := s.passScript(command)
	defer scriptFile.Close()
	if err != nil {
		stdinWriter.Close()
		return nil, errCannotStart(err)
	}

	shell := program{path: "/bin/sh", args: []string{"sh", "-c", "--", script}, dir: dir, env: maps.Clone(s.env)}
	maps.Copy(shell.env, command.Env)
	p := s.newProcess()
	if command.Input {
		p.input = newInput(stdinWriter)
	}
	if err := p.launch(shell, stdin, scriptFile, output, command.Timeout.Duration()); err != nil {
		if p.input != nil {
			p.input.abandon()
		}
		return nil, errCannotStart(err)
	}
	return p, nil
}

func errCannotStart(cause error) error {
	return contract.Errorf(contract.ProviderFailed, "the sandbox could not start the command: %v", cause)
}

// newProcess returns a process that is yet to start, marked by a variable of its own.
func (s shells) newProcess() *process {
	return newProcess(s.guard, marker{variable: markerPrefix + rand.Text()})
}

// standardInput returns the file that a command reads and, if it takes input, the pipe's writing end.
func standardInput(command providers.Command) (reader, writer *os.File, err error) {
	if command.Input {
		return os.Pipe()
	}
	reader, err = os.Open(os.DevNull)
	return reader, nil, err
}

// passScript returns the shell's argument, and the file to give it as
// descriptor 3 if the script is too long for an argument or may hold secrets.
func (s shells) passScript(command providers.Command) (argument string, file *os.File, err error) {
	if len(command.Script) <= maxInlineScript && !command.Input {
		return command.Script, nil, nil
	}
	file, err = memoryFile(s.temp)
	if err != nil {
		return "", nil, err
	}
	// The shell reads through a descriptor of its own, so the script can close number 3 before any child inherits it.
	_, err = file.WriteAt([]byte("exec 3<&-; "+command.Script), 0)
	return ". /dev/fd/3", file, err
}
