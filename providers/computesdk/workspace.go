package computesdk

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
	"github.com/agentmesh/agentmesh/providers/shellvolume"
)

type run struct {
	SandboxID string           `json:"sandboxId"`
	Command   string           `json:"command"`
	Timeout   *contract.Millis `json:"timeoutMs,omitzero"`
	// MaxLength bounds each stream, in UTF-16 units.
	MaxLength int `json:"maxLength"`
}

// run runs a command. It exports the command's variables in the script, because the packages
// put them before the script's first word, where the rest of the script does not see them.
func (p *Provider) run(ctx context.Context, sandboxID string, command providers.Command, maxLength int) (contract.ExecReply, error) {
	var reply contract.ExecReply
	var script strings.Builder
	for name, value := range command.Env {
		script.WriteString(shellword.Join("export", name+"="+value) + "\n")
	}
	params := run{SandboxID: sandboxID, Command: script.String() + command.Script, MaxLength: maxLength}
	if command.Timeout > 0 || p.quirks.limitsCommands {
		params.Timeout = &command.Timeout
	}
	err := p.callAbout(ctx, sandboxID, "run", params, &reply, command.Env)
	return reply, err
}

// Exec implements [providers.Executor]. A command is left running after its timeout, unless the package ends it.
func (p *Provider) Exec(ctx context.Context, sandboxID string, command providers.Command) (contract.ExecReply, error) {
	script, err := rest.InDirectory(command)
	if err != nil {
		return contract.ExecReply{}, err
	}
	command.Script = script
	if p.hasSnapshots() {
		// The script gets a shell of its own, since the mark counts only for a process that starts with it.
		command = shellvolume.Mark(sandboxID, command)
		command.Script = `"${BASH:-sh}" -c -- ` + shellword.Quote(script)
	}
	return p.run(ctx, sandboxID, command, contract.MaxBulkBytes)
}

// The exit codes of the scripts below.
const missing, irregular, tooLarge = 44, 45, 46

// onFile runs a script in which $file is a path in the workspace. Files move as base64 and are named only
// in such scripts, since the packages' own file calls carry only text, and some put a path into a command unquoted.
func (p *Provider) onFile(ctx context.Context, sandboxID, file, script string) (string, error) {
	script = "file=" + shellword.Quote("./"+file) + "\n" + script
	reply, err := p.run(ctx, sandboxID, providers.Command{Script: script}, 2*contract.MaxBulkBytes)
	if err != nil {
		return "", err
	}
	if reply.Truncated || reply.ExitCode == tooLarge {
		return "", rest.FileTooLarge()
	}
	switch reply.ExitCode {
	case 0:
		return reply.Stdout, nil
	case missing:
		return "", rest.NoSuchFile()
	case irregular:
		return "", contract.Errorf(contract.InvalidArgument, "path is not a regular file that can be opened").WithField("path")
	}
	if strings.Contains(reply.Stdout+reply.Stderr, "No space left on device") {
		return "", contract.DiskFull("the sandbox's disk")
	}
	return "", fmt.Errorf("a command on a file ended with status %d", reply.ExitCode)
}

// ReadFile implements [providers.FileSystem].
func (p *Provider) ReadFile(ctx context.Context, sandboxID, file string) ([]byte, error) {
	if err := rest.CheckPath("path", file); err != nil {
		return nil, err
	}
	const script = `[ -e "$file" ] || exit %d; [ -f "$file" ] && [ -r "$file" ] || exit %d
		[ $(wc -c < "$file") -le %d ] || exit %d; base64 "$file"`
	encoded, err := p.onFile(ctx, sandboxID, file, fmt.Sprintf(script, missing, irregular, contract.MaxBulkBytes, tooLarge))
	if err != nil {
		return nil, err
	}
	return base64.StdEncoding.DecodeString(encoded)
}

// writeText writes a file with the package's own call. Its path must need no quoting.
func (p *Provider) writeText(ctx context.Context, sandboxID, path string, text []byte) error {
	return p.callAbout(ctx, sandboxID, "write", map[string]string{"sandboxId": sandboxID, "path": path, "content": string(text)}, nil, nil)
}

// WriteFile implements [providers.FileSystem].
func (p *Provider) WriteFile(ctx context.Context, sandboxID, file string, content []byte) error {
	if err := rest.CheckPath("path", file); err != nil {
		return err
	}
	name := "agentmesh-" + rand.Text()
	if err := p.writeText(ctx, sandboxID, "/tmp/"+name, base64.StdEncoding.AppendEncode(nil, content)); err != nil {
		return err
	}
	// The content takes the file's name by a rename, so a failure leaves the old content.
	_, err := p.onFile(ctx, sandboxID, file, fmt.Sprintf(`[ ! -L "$file" ] || file=$(readlink -f "$file")
		draft="${file%%/*}/.%[1]s"
		{ [ -f "$file" ] || [ ! -e "$file" ]; } && mkdir -p "${file%%/*}" && touch "$draft" || { rm -f /tmp/%[1]s; exit %[2]d; }
		{ [ ! -e "$file" ] || chmod "$(stat -c %%a "$file")" "$draft"; } && base64 -d /tmp/%[1]s >"$draft" && mv -f "$draft" "$file"
		code=$?; rm -f /tmp/%[1]s "$draft"; exit $code`, name, irregular))
	return err
}
