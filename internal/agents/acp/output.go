package acp

import (
	"bytes"
	"io"
	"iter"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model/redact"
	"github.com/agentmesh/agentmesh/providers"
)

// maxLineBytes bounds one message from an agent.
const maxLineBytes = 32 << 20

// item is a line of standard output, a warning, or the end. The same output
// always gives the same items, however it is cut into pieces.
type item struct {
	line []byte
	// cut says that the line is only the beginning of one that was too long.
	cut     bool
	warning *contract.Warning
	exit    *providers.Exit
	// stderr comes with the exit.
	stderr redact.Tail
	err    error

	// offset follows the piece of output in which a line ends, and bytes counts the output up to there.
	offset string
	bytes  int64
}

// itemsOf splits a process's output into items. The last is an exit or an error.
func itemsOf(outputs iter.Seq2[providers.Output, error]) iter.Seq[item] {
	return func(yield func(item) bool) {
		var stderr redact.Tail
		var next item
		var total int64
		for output, err := range outputs {
			total += int64(len(output.Data))
			switch {
			case err != nil || output.Exit != nil:
				yield(item{exit: output.Exit, stderr: stderr, err: err})
				return
			case output.Warning != nil:
				if !yield(item{warning: output.Warning}) {
					return
				}
			case output.Stderr:
				stderr.Add(output.Data)
			default:
				for piece := range bytes.Lines(output.Data) {
					kept := min(len(piece), maxLineBytes-len(next.line))
					next.line = append(next.line, piece[:kept]...)
					next.cut = next.cut || kept < len(piece)
					if piece[len(piece)-1] != '\n' {
						continue
					}
					next.line, next.offset, next.bytes = bytes.TrimRight(next.line, "\r\n"), output.Offset, total
					if !yield(next) {
						return
					}
					next = item{}
				}
			}
		}
		yield(item{err: io.ErrUnexpectedEOF})
	}
}
