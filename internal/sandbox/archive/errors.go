package archive

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/agentmesh/agentmesh/contract"
)

// Malformed turns a tar reader's complaint about the archive into a refusal. An error of its source stays as it is.
func Malformed(err error) error {
	if _, typed := errors.AsType[*contract.Error](err); typed {
		return err
	}
	if errors.Is(err, tar.ErrHeader) || errors.Is(err, tar.ErrFieldTooLong) || errors.Is(err, io.ErrUnexpectedEOF) {
		return contract.Errorf(contract.InvalidArgument, "the bytes are not a whole tar archive")
	}
	return err
}

// OfFileSystem reports whether err comes from a file or a folder, and not from a stream.
func OfFileSystem(err error) bool {
	_, ofPath := errors.AsType[*fs.PathError](err)
	_, ofLink := errors.AsType[*os.LinkError](err)
	return ofPath || ofLink
}

// refuse turns a file system's error into a refusal that names the entry, and none of the host's paths.
func refuse(name string, err error) error {
	errno, ok := errors.AsType[syscall.Errno](err)
	if !ok { // This is the one error that os.Root makes itself.
		return contract.Errorf(contract.InvalidArgument, "%.256q leads outside the folder", name)
	}
	return contract.Errorf(contract.FailedPrecondition, "%.256q: %v", name, errno)
}

// RefuseSpecial is the refusal for an entry that is a device or a pipe.
func RefuseSpecial(name string) error {
	return contract.Errorf(contract.InvalidArgument, "the archive's entry %.256q is a device or a pipe; leave it out", name)
}
