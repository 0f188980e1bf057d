package supervisor

import (
	"errors"
	"net"
	"net/http"
	"os"
	"syscall"
)

// handOver answers a request with one byte, to which a socket's descriptor is attached. It returns the request's connection.
func handOver(w http.ResponseWriter, socket syscall.Conn) (*net.UnixConn, error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	hijacked, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	conn := hijacked.(*net.UnixConn)
	var sendErr error
	controlErr := raw.Control(func(fd uintptr) {
		_, _, sendErr = conn.WriteMsgUnix([]byte{0}, syscall.UnixRights(int(fd)), nil)
	})
	if err := errors.Join(sendErr, controlErr); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

var errNoDescriptor = errors.New("the supervisor sent no descriptor")

// receiveFile reads the byte that handOver sends.
func receiveFile(conn *net.UnixConn) (*os.File, error) {
	control := make([]byte, syscall.CmsgSpace(4))
	_, size, _, _, err := conn.ReadMsgUnix(make([]byte, 1), control)
	if err != nil {
		return nil, err
	}
	if messages, err := syscall.ParseSocketControlMessage(control[:size]); err == nil && len(messages) == 1 {
		if fds, err := syscall.ParseUnixRights(&messages[0]); err == nil && len(fds) == 1 {
			return os.NewFile(uintptr(fds[0]), "received"), nil
		}
	}
	return nil, errNoDescriptor
}
