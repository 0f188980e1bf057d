package rest

import (
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
	"github.com/agentmesh/agentmesh/providers"
)

// NoSuchFile is the refusal to read a file that is missing.
func NoSuchFile() error {
	return contract.Errorf(contract.NotFound, "there is no such file in the workspace").WithField("path")
}

// FileTooLarge is the refusal to read a file of more than contract.MaxBulkBytes.
func FileTooLarge() error {
	return contract.Errorf(contract.TooLarge, "the file is larger than the limit of %d bytes; read it in parts with env.exec",
		contract.MaxBulkBytes).WithField("path")
}

// NotText is the refusal of a vendor whose file API carries only text.
func NotText(field string) error {
	return Unsupported(field, "this provider's files must be UTF-8 text; move other bytes with env.exec and base64")
}

// TextFile returns a file that a vendor has read as text.
// A replacement character may stand for bytes that were lost, so it is refused.
func TextFile(content string) ([]byte, error) {
	switch {
	case len(content) > contract.MaxBulkBytes:
		return nil, FileTooLarge()
	case strings.ContainsRune(content, utf8.RuneError):
		return nil, NotText("path")
	}
	return []byte(content), nil
}

// OutsideWorkspace is the refusal of a path that leads out of the workspace.
func OutsideWorkspace(field string) error {
	return contract.Errorf(contract.InvalidArgument,
		"%s leads outside the workspace; give a path relative to it", field).WithField(field)
}

// CheckPath refuses a path that leads out of the workspace. It judges only the text, and so is
// for a vendor that does not say where the workspace is.
func CheckPath(field, path string) error {
	if !filepath.IsLocal(path) {
		return OutsideWorkspace(field)
	}
	return nil
}

// InDirectory returns a command's script, preceded by a change to its directory.
func InDirectory(command providers.Command) (string, error) {
	if command.Cwd == "" {
		return command.Script, nil
	}
	return "cd " + shellword.Quote("./"+command.Cwd) + " || exit\n" + command.Script, CheckPath("cwd", command.Cwd)
}
