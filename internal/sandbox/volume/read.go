package volume

import (
	"context"
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// Read is [providers.Volume.ReadFiles] without atOnce.
func (v Volume) Read(ctx context.Context, paths []string, each func(providers.File, io.Reader) error) error {
	root, err := v.open()
	if err != nil {
		return err
	}
	defer root.close()
	at := cursor{root: root}
	defer at.close()
	for _, path := range paths {
		content, err := v.openContent(ctx, &at, path)
		if isGone(err) {
			continue
		}
		if err != nil {
			return v.explain(path, err)
		}
		err = each(content.file, content)
		unix.Close(content.fd)
		if err != nil {
			return err
		}
	}
	return nil
}

// leaseTimeout bounds the wait for a process to give up its lease on a file. Linux breaks a lease after 45 s by default.
const leaseTimeout = time.Minute

// openEntryAt calls open with the folder and the name of a path, and again for as long as a process has a lease on the entry.
func openEntryAt(ctx context.Context, at *cursor, path string, open func(parent folder, name string) error) error {
	if err := errors.Join(checkPath(path), ctx.Err()); err != nil {
		return err
	}
	parent, name, err := at.parentOf(path)
	if err != nil {
		return err
	}
	err = open(parent, name)
	for began := time.Now(); errors.Is(err, unix.EWOULDBLOCK) && time.Since(began) < leaseTimeout; {
		if err := wait.Sleep(ctx, 20*time.Millisecond); err != nil {
			return err
		}
		err = open(parent, name)
	}
	return err
}

func (v Volume) openContent(ctx context.Context, at *cursor, path string) (*content, error) {
	var fd int
	var stat unix.Stat_t
	err := openEntryAt(ctx, at, path, func(parent folder, name string) (err error) {
		fd, stat, err = parent.openFile(name)
		return err
	})
	if err != nil {
		return nil, err
	}
	c := &content{interrupted: ctx.Err, explain: v.explain, fd: fd}
	c.file, _ = describe(path, &stat)
	if stat.Blocks*512 >= stat.Size { // It has no holes worth looking for.
		c.dataEnd = stat.Size
	}
	return c, nil
}

// content reads a regular file up to the size that it had when it was opened. It makes up the zeros of holes.
type content struct {
	file        providers.File
	fd          int
	interrupted func() error
	explain     func(path string, err error) error
	// offset is the next byte. A hole lies from there to dataStart, and data from there to dataEnd.
	offset, dataStart, dataEnd int64
}

func (c *content) Read(into []byte) (int, error) {
	if err := c.interrupted(); err != nil || len(into) == 0 {
		return 0, err
	}
	if c.offset >= c.dataEnd && c.offset < c.file.Size {
		c.findData()
	}
	if c.offset >= c.dataEnd {
		return 0, io.EOF
	}
	if c.offset < c.dataStart {
		zeros := into[:min(int64(len(into)), c.dataStart-c.offset)]
		clear(zeros)
		c.offset += int64(len(zeros))
		return len(zeros), nil
	}
	n, err := unix.Pread(c.fd, into[:min(int64(len(into)), c.dataEnd-c.offset)], c.offset)
	if err != nil {
		return 0, c.explain(c.file.Path, err)
	}
	if n == 0 {
		return 0, io.EOF
	}
	c.offset += int64(n)
	return n, nil
}

// findData finds the next stretch of data. If the file system cannot tell, all the rest counts as data.
func (c *content) findData() {
	c.dataStart, c.dataEnd = c.offset, c.file.Size
	start, err := unix.Seek(c.fd, c.offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) { // The rest is a hole, up to wherever the file ends by now.
		start, err = unix.Seek(c.fd, 0, unix.SEEK_END)
	}
	if err != nil {
		return
	}
	c.dataStart = min(start, c.file.Size)
	if end, err := unix.Seek(c.fd, start, unix.SEEK_HOLE); err == nil && end > start {
		c.dataEnd = min(end, c.file.Size)
	}
}
