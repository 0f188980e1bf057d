package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/app/program"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
)

// readInput returns a file, or standard input for "-", unless it is larger than limit.
func (ui *stdio) readInput(path string, limit int) ([]byte, error) {
	content, err := ui.readAtMost(path, int64(limit)+1)
	if errors.Is(err, context.Canceled) {
		ui.ifInterrupted("The input had not ended, so nothing was sent.")
	}
	if len(content) > limit {
		return nil, contract.Refusal(jsonx.Oversize("input", limit))
	}
	return content, err
}

func (ui *stdio) readAtMost(path string, limit int64) ([]byte, error) {
	if path == "-" {
		if ui.keyboard() != nil {
			ui.note("reading standard input; end it with Ctrl-D")
		}
		return io.ReadAll(io.LimitReader(ui.interruptible(ui.stdin), limit))
	}
	file, _, err := ui.open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(ui.interruptible(file), limit))
}

// open opens a file, a folder or a named pipe. Opening a pipe waits for a writer, and Ctrl-C ends that wait.
func (ui *stdio) open(name string) (*os.File, fs.FileInfo, error) {
	file, err := interruptibly(ui.interrupted, 0, func() (*os.File, error) { return os.Open(name) })
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	if err != nil {
		file.Close()
		return nil, nil, err
	}
	return file, info, nil
}

// keyboard returns standard input if it is a terminal, and otherwise nil.
func (ui *stdio) keyboard() *os.File {
	if file, ok := ui.stdin.(*os.File); ok && program.IsTerminal(file) {
		return file
	}
	return nil
}

// readJSON reads a JSON document, and drops any byte-order mark or white space around it.
func (ui *stdio) readJSON(path string) (json.RawMessage, error) {
	content, err := ui.readInput(path, contract.MaxMessageBytes)
	if err != nil {
		return nil, err
	}
	document, err := jsonx.Parse(content)
	return document.JSON(), contract.Refusal(err)
}

// optionalPath returns the argument at index i, or "-" if there is none.
func optionalPath(args []string, i int) string {
	if i < len(args) {
		return args[i]
	}
	return "-"
}

// script makes a shell command of arguments. One is taken as a script; several
// as a program and its arguments, each of which stays one word.
func script(args []string) string {
	if len(args) == 1 {
		return args[0]
	}
	return shellword.Join(args...)
}

// addPairs adds NAME=VALUE arguments to a map, which stays nil if there are none.
func addPairs(to map[string]string, flag string, pairs []string) (map[string]string, error) {
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("--%s takes NAME=VALUE", flag)
		}
		if to == nil {
			to = map[string]string{}
		}
		to[name] = value
	}
	return to, nil
}

// addMetadata adds the arguments of --metadata to an object, which stays nil if there are none.
func addMetadata(to json.RawMessage, pairs []string) (json.RawMessage, error) {
	added, err := addPairs(nil, "metadata", pairs)
	if added == nil {
		return to, err
	}
	metadata := jsonx.NewObject()
	if to != nil {
		metadata, err = jsonx.Parse(to)
	}
	for name, value := range added {
		metadata = metadata.With(name, jsonx.NewString(value))
	}
	return metadata.JSON(), err
}
