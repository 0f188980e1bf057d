package shell

import (
	"context"
	"errors"
	"iter"
	"strconv"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

// chunkedOutput replays the same bytes on both streams, interleaved, in chunks of one size.
type chunkedOutput struct {
	providers.ProcessRunner
	output []byte
	size   int
}

func (d chunkedOutput) ProcessOutput(_ context.Context, _, _, offset string) iter.Seq2[providers.Output, error] {
	return func(yield func(providers.Output, error) bool) {
		for i, _ := strconv.Atoi(offset); i/2*d.size < len(d.output); i++ {
			chunk := d.output[i/2*d.size : min(len(d.output), (i/2+1)*d.size)]
			if !yield(providers.Output{Data: chunk, Stderr: i%2 == 1, Offset: strconv.Itoa(i + 1)}, nil) {
				return
			}
		}
		yield(providers.Output{Exit: &providers.Exit{}}, nil)
	}
}

// The text must not depend on how output is chunked, nor on where a worker dies.
func FuzzTextSurvivesChunkingAndTakeover(f *testing.F) {
	f.Add([]byte("é東京🚀"), uint8(0))
	f.Add([]byte("a\xffb\xe6\x9dc\xf0\x9f\x9a"), uint8(0))
	f.Add([]byte("\x80\x80🚀\xed\xa0\x80é"), uint8(2))
	f.Fuzz(func(t *testing.T, output []byte, size uint8) {
		backend := Backend{chunkedOutput{output: output, size: int(size) + 1}}
		errDied := errors.New("the worker died")
		var stdout, stderr, stored string
		for err := errDied; errors.Is(err, errDied); {
			_, err = backend.Stream(t.Context(), agents.Turn{}, stored, func(offset string, events ...contract.Event) error {
				for _, event := range events {
					stdout, stderr = stdout+event.Text(), stderr+event.Stderr()
				}
				stored = offset
				return errDied
			})
		}
		want := string([]rune(string(output)))
		testkit.Equal(t, "stdout", stdout, want)
		testkit.Equal(t, "stderr", stderr, want)
	})
}
