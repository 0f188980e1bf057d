// Package listeners finds the TCP sockets that can be reached on a Linux machine's loopback.
package listeners

import (
	"encoding/hex"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Sockets maps the inode of each listening socket to the loopback address at which it is reached.
type Sockets map[uint64]netip.AddrPort

var loopback4 = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// add leaves out a socket that is bound to an address other than 127.0.0.1, ::1 or a wildcard.
func (s Sockets) add(inode uint64, bound netip.Addr, port uint16) {
	switch bound.Unmap() {
	case loopback4, netip.IPv4Unspecified():
		s[inode] = netip.AddrPortFrom(loopback4, port)
	case netip.IPv6Loopback(), netip.IPv6Unspecified():
		s[inode] = netip.AddrPortFrom(netip.IPv6Loopback(), port)
	}
}

// Parse reads lines of /proc/net/tcp and /proc/net/tcp6, as a little-endian machine prints them. It skips any other line.
func Parse(table []byte) Sockets {
	const addressField, stateField, inodeField, listening = 1, 3, 9, "0A"
	sockets := Sockets{}
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		if len(fields) <= inodeField || fields[stateField] != listening {
			continue
		}
		host, portText, _ := strings.Cut(fields[addressField], ":")
		port, portErr := strconv.ParseUint(portText, 16, 16)
		inode, inodeErr := strconv.ParseUint(fields[inodeField], 10, 64)
		if portErr == nil && inodeErr == nil && port > 0 {
			sockets.add(inode, parseAddress(host), uint16(port))
		}
	}
	return sockets
}

// parseAddress returns the zero address for text that is malformed.
func parseAddress(text string) netip.Addr {
	raw, err := hex.DecodeString(text)
	if err != nil {
		return netip.Addr{}
	}
	for word := range slices.Chunk(raw, 4) {
		slices.Reverse(word)
	}
	address, _ := netip.AddrFromSlice(raw)
	return address
}
