package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// The control keys that the prompt obeys, besides endOfFile.
const (
	interruptKey = 0x03
	backspaceKey = 0x08
	eraseLineKey = 0x15
	deleteKey    = 0x7f
)

// errInterruptKey is Ctrl-C on a terminal in raw mode, which sends no signal.
var errInterruptKey = errors.New("interrupted")

// pastePause is the silence after which a line ending counts as Enter, and not as a part of pasted text.
const pastePause = 250 * time.Millisecond

// promptSecret reads a value from a terminal without showing it. term.ReadPassword would not do: it stops at
// the first line ending, and so would store one line of a pasted private key and leave the rest to the shell.
func (c secretCommands) promptSecret(ctx context.Context, terminal *os.File) ([]byte, error) {
	before, err := term.MakeRaw(int(terminal.Fd()))
	if err != nil {
		return nil, err
	}
	fmt.Fprint(c.ui.stderr, "Value (not shown): ")
	value, err := readTyped(ctx, terminal)
	err = errors.Join(err, term.Restore(int(terminal.Fd()), before))
	fmt.Fprintln(c.ui.stderr)
	return value, err
}

// readTyped reads the keys of a terminal in raw mode until Enter or Ctrl-D. After Ctrl-C the error is errInterruptKey.
func readTyped(ctx context.Context, keyboard io.Reader) ([]byte, error) {
	var value []byte
	var previous byte
	for {
		keys, err := readKeysUntilPause(ctx, keyboard, previous == '\r' || previous == '\n')
		if err != nil || len(keys) == 0 {
			return value, err
		}
		for _, key := range keys {
			switch key {
			case interruptKey:
				return nil, errInterruptKey
			case endOfFile:
				return value, nil
			}
			value, previous = applyKey(value, key, previous), key
		}
		if len(value) > contract.MaxBulkBytes {
			return nil, contract.Refusal(jsonx.Oversize("input", contract.MaxBulkBytes))
		}
	}
}

// readKeysUntilPause returns the next keys. If pauseEnds is set and none come within pastePause, it returns none.
func readKeysUntilPause(ctx context.Context, keyboard io.Reader, pauseEnds bool) ([]byte, error) {
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	if pauseEnds {
		defer time.AfterFunc(pastePause, stop).Stop()
	}
	keys, err := interruptibly(waiting.Done(), 0, func() ([]byte, error) {
		buffer := make([]byte, 4096)
		n, err := keyboard.Read(buffer)
		return buffer[:n], err
	})
	if errors.Is(err, context.Canceled) {
		return nil, ctx.Err()
	}
	return keys, err
}

func applyKey(value []byte, key, previous byte) []byte {
	switch {
	case key == backspaceKey || key == deleteKey:
		_, size := utf8.DecodeLastRune(value)
		return value[:len(value)-size]
	case key == eraseLineKey:
		return value[:bytes.LastIndexByte(value, '\n')+1]
	case key == '\n' && previous == '\r':
		return value
	case key == '\r':
		return append(value, '\n')
	}
	return append(value, key)
}
