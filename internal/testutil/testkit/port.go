package testkit

import (
	"errors"
	"math/rand/v2"
	"net"
	"syscall"
	"testing"
)

// Reserved ports lie below the range that the system hands out, where no connection or listener lands by chance.
const firstReservedPort, reservedPorts = 10_000, 18_000

// ReservePort returns a loopback TCP port that stays the test's own while nothing listens on it,
// as do the ports at the given distances above it. The reservation is the UDP port of the same
// number, so that it binds the tests of other processes too.
func ReservePort(t testing.TB, above ...int) int {
	t.Helper()
	for range 1000 {
		port := firstReservedPort + rand.N(reservedPorts)
		reserved := reserve(t, port)
		for _, distance := range above {
			reserved = reserved && reserve(t, port+distance)
		}
		if reserved {
			return port
		}
	}
	t.Fatal("no port is free")
	return 0
}

func reserve(t testing.TB, port int) bool {
	loopback := net.IPv4(127, 0, 0, 1)
	claim, err := net.ListenUDP("udp", &net.UDPAddr{IP: loopback, Port: port})
	if err != nil {
		return false
	}
	t.Cleanup(func() { claim.Close() })
	// Listening would be no safe test: a process that is forked meanwhile keeps the socket open for a moment.
	trial, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: loopback, Port: port})
	if err == nil {
		trial.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
