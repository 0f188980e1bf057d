package archive

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"io"

	"github.com/klauspost/compress/zstd"

	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// Decompress returns a stream's content, whether it is plain, gzip or zstd.
func Decompress(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReader(r)
	magic, _ := buffered.Peek(4) // If there are fewer bytes, the stream is not compressed.
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b\x08")):
		return gzip.NewReader(buffered)
	case string(magic) == "\x28\xb5\x2f\xfd":
		const maxWindow = 128 << 20
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

// Pipe runs write in a goroutine, and returns a reader of what it writes. Close stops write and waits for it.
// If write fails or panics, a read returns that as its error.
func Pipe(write func(io.Writer) error) io.ReadCloser {
	reader, writer := io.Pipe()
	stop := wait.Go(context.Background(), func(context.Context) {
		if panicked := wait.Catch(func() { writer.CloseWithError(write(writer)) }); panicked != nil {
			writer.CloseWithError(panicked)
		}
	})
	return pipe{reader, stop}
}

type pipe struct {
	*io.PipeReader
	stop func()
}

func (p pipe) Close() error {
	defer p.stop()
	return p.PipeReader.Close()
}
