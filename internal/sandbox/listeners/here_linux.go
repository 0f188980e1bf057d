package listeners

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"syscall"

	"golang.org/x/sys/unix"
)

// Here returns the sockets of this process's network namespace.
//
// It asks the kernel's sock_diag for listeners alone. Reading /proc/net/tcp takes a hundred times as long,
// because that walks the machine's whole table of connections.
func Here() (Sockets, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	sockets := Sockets{}
	for _, family := range []uint8{unix.AF_INET, unix.AF_INET6} {
		if err := sockets.dump(fd, family); err != nil {
			return nil, err
		}
	}
	return sockets, nil
}

// diagRequest is a netlink header and the kernel's inet_diag_req_v2.
type diagRequest struct {
	Header           unix.NlMsghdr
	Family, Protocol uint8
	_                [2]byte
	States           uint32
	_                [48]byte
}

// diagReply is the kernel's inet_diag_msg.
type diagReply struct {
	Family  uint8
	_       [3]byte
	Port    [2]byte
	_       [2]byte
	Address [16]byte
	_       [44]byte
	Inode   uint32
}

func (s Sockets) dump(fd int, family uint8) error {
	request := diagRequest{Family: family, Protocol: unix.IPPROTO_TCP, States: 1 << unix.BPF_TCP_LISTEN}
	request.Header = unix.NlMsghdr{
		Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP,
	}
	encoded, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return err
	}
	if _, err := unix.Write(fd, encoded); err != nil {
		return err
	}
	for buffer := make([]byte, 32<<10); ; {
		n, err := unix.Read(fd, buffer)
		if err != nil {
			return err
		}
		if done, err := s.addReplies(buffer[:n]); done || err != nil {
			return err
		}
	}
}

var errNoDiag = errors.New("the kernel does not list its TCP sockets; it needs the module tcp_diag")

func (s Sockets) addReplies(datagram []byte) (done bool, _ error) {
	messages, err := syscall.ParseNetlinkMessage(datagram)
	if err != nil {
		return false, err
	}
	for _, message := range messages {
		if kind := message.Header.Type; kind == unix.NLMSG_DONE || kind == unix.NLMSG_ERROR {
			if binary.NativeEndian.Uint32(message.Data) != 0 { // Both begin with an error's number.
				return true, errNoDiag
			}
			return true, nil
		}
		var reply diagReply
		if _, err := binary.Decode(message.Data, binary.NativeEndian, &reply); err != nil {
			return false, err
		}
		address := netip.AddrFrom16(reply.Address)
		if reply.Family == unix.AF_INET {
			address = netip.AddrFrom4([4]byte(reply.Address[:4]))
		}
		s.add(uint64(reply.Inode), address, binary.BigEndian.Uint16(reply.Port[:]))
	}
	return false, nil
}
