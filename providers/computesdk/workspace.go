package computesdk

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"path"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/shellword"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

type run struct {
	SandboxID string            `json:"sandboxId"`
	Command   string            `json:"command"`
	Env       map[string]string `json:"env,omitzero"`
	Timeout   contract.Millis   `json:"timeoutMs,omitzero"`
	// MaxLength bounds each stream, in UTF-16 units.
	MaxLength int `json:"maxLength"`
}

// Exec implements [providers.Executor]. A command is left running after its timeout, unless the package ends it.
func (p *Provider) Exec(ctx context.Context, sandboxID string, command providers.Command) (reply contract.ExecReply, _ error) {
	script, err := rest.InDirectory(command)
	if err == nil {
		err = p.call(ctx, "run", run{sandboxID, script, command.Env, command.Timeout, contract.MaxBulkBytes}, &reply, command.Env)
	}
	return reply, err
}

// The exit codes of the scripts below.
const missing, irregular, tooLarge = 44, 45, 46

// onFile runs a script in which $file is a path in the workspace. Files move as base64 and are named only
// in such scripts, since the packages' own file calls carry only text, and some put a path into a command unquoted.
func (p *Provider) onFile(ctx context.Context, sandboxID, file, script string) (string, error) {
	var reply contract.ExecReply
	script = "file=" + shellword.Quote("./"+file) + "\n" + script
	if err := p.call(ctx, "run", run{SandboxID: sandboxID, Command: script, MaxLength: 2 * contract.MaxBulkBytes}, &reply, nil); err != nil {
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
	return "", fmt.Errorf("a command on a file ended with status %d", reply.ExitCode)
}

// ReadFile implements [providers.FileSystem].
func (p *Provider) ReadFile(ctx context.Context, sandboxID, file string) ([]byte, error) {
	if err := rest.CheckPath("path", file); err != nil {
		return nil, err
	}
	encoded, err := p.onFile(ctx, sandboxID, file, fmt.Sprintf(`[ -e "$file" ] || exit %d; [ -f "$file" ] && [ -r "$file" ] || exit %d
		[ $(wc -c < "$file") -le %d ] || exit %d; base64 "$file"`, missing, irregular, contract.MaxBulkBytes, tooLarge))
	if err != nil {
		return nil, err
	}
	return base64.StdEncoding.DecodeString(encoded)
}

// WriteFile implements [providers.FileSystem].
func (p *Provider) WriteFile(ctx context.Context, sandboxID, file string, content []byte) error {
	if err := rest.CheckPath("path", file); err != nil {
		return err
	}
	upload := "/tmp/agentmesh-" + rand.Text()
	err := p.call(ctx, "write", map[string]string{"sandboxId": sandboxID, "path": upload, "content": base64.StdEncoding.EncodeToString(content)}, nil, nil)
	if err == nil {
		_, err = p.onFile(ctx, sandboxID, file, fmt.Sprintf(`{ [ -f "$file" ] || [ ! -e "$file" ]; } && mkdir -p %s && base64 -d %s > "$file"
			code=$?; rm -f %[2]s; [ $code = 0 ] || exit %d`, shellword.Quote("./"+path.Dir(file)), upload, irregular))
	}
	return err
}
