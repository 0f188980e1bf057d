package atomicfile

import (
	"bytes"
	"io"
	"os"
)

// blockSize is the smallest hole that common file systems keep.
const blockSize = 4096

var zeroBlock [blockSize]byte

// CopySparse fills an empty file, leaves a hole wherever a block holds only zeros, and returns the file's size.
// The buffer is as for [io.CopyBuffer].
func CopySparse(file *os.File, content io.Reader, buffer []byte) (int64, error) {
	w := &sparseWriter{file: file}
	size, err := io.CopyBuffer(w, content, buffer)
	if err != nil || w.written == size {
		return size, err
	}
	return size, file.Truncate(size)
}

type sparseWriter struct {
	file *os.File
	// offset counts all bytes so far, and written those up to the last that was not skipped.
	offset, written int64
}

func (w *sparseWriter) Write(data []byte) (int, error) {
	for done := 0; done < len(data); {
		length, zeros := w.nextRun(data[done:])
		if !zeros {
			if _, err := w.file.WriteAt(data[done:done+length], w.offset); err != nil {
				return done, err
			}
			w.written = w.offset + int64(length)
		}
		w.offset += int64(length)
		done += length
	}
	return len(data), nil
}

// nextRun measures the blocks at the start of data that are either all zeros, or all not.
func (w *sparseWriter) nextRun(data []byte) (length int, zeros bool) {
	for length < len(data) {
		toBoundary := blockSize - int((w.offset+int64(length))%blockSize)
		block := data[length:min(length+toBoundary, len(data))]
		empty := bytes.Equal(block, zeroBlock[:len(block)])
		if length > 0 && empty != zeros {
			break
		}
		length, zeros = length+len(block), empty
	}
	return length, zeros
}
