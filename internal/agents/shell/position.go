package shell

import (
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agentmesh/agentmesh/contract"
)

// position is all that the next worker needs to continue a turn's output: the
// provider's offset, and the bytes of any unfinished character just before it.
type position struct {
	stdout, stderr partialRune
	provider       string
}

func (p position) String() string {
	return hex.EncodeToString(p.stdout) + ":" + hex.EncodeToString(p.stderr) + ":" + p.provider
}

func parsePosition(offset string) (position, error) {
	if offset == "" {
		return position{}, nil
	}
	stdoutHex, rest, _ := strings.Cut(offset, ":")
	stderrHex, provider, _ := strings.Cut(rest, ":")
	stdout, stdoutErr := hex.DecodeString(stdoutHex)
	stderr, stderrErr := hex.DecodeString(stderrHex)
	if err := errors.Join(stdoutErr, stderrErr); err != nil {
		return position{}, fmt.Errorf("stored offset %q is malformed: %w", offset, err)
	}
	return position{stdout, stderr, provider}, nil
}

// partialRune is the end of a stream so far, if it may be the start of a character.
type partialRune []byte

// decode returns the text that a chunk completes, and keeps a last character that is cut short.
func (p *partialRune) decode(chunk []byte) string {
	data := chunk
	if len(*p) > 0 {
		data = slices.Concat(*p, chunk)
	}
	end := len(data)
	for i := len(data) - 1; i >= max(0, len(data)-(utf8.UTFMax-1)); i-- {
		if utf8.RuneStart(data[i]) {
			if !utf8.FullRune(data[i:]) {
				end = i
			}
			break
		}
	}
	*p = slices.Clone(data[end:])
	return contract.Text(data[:end])
}

// flush returns what is left at the end of the stream.
func (p *partialRune) flush() string {
	text := contract.Text(*p)
	*p = nil
	return text
}
