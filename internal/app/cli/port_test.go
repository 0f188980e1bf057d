package cli

import (
	"net"
	"strconv"
	"strings"
	"testing"
	"unicode"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestPortPairs(t *testing.T) {
	for text, want := range map[string]portPair{"80": {80, 80, false}, "8080:80": {8080, 80, true}, "0:65535": {0, 65535, true}} {
		var got portPair
		testkit.Must(t, got.parse(text))
		testkit.Equal(t, text+" is parsed", got == want, true)
	}
	for _, text := range []string{"", "0", "65536", "-1", "+80", "http", ":80", "80:", "80:0", "0.0.0.0:80", "1:2:3"} {
		testkit.Equal(t, text+" is refused", new(portPair).parse(text) != nil, true)
	}
}

func TestForwardTakesAnotherPortOnlyIfNoneWasChosen(t *testing.T) {
	port := testkit.ReservePort(t)
	pair := portPair{local: portNumber(port)}
	first, err := pair.listen()
	testkit.Must(t, err)
	defer first.Close()
	testkit.Equal(t, "the address", first.Addr().String(), net.JoinHostPort("127.0.0.1", strconv.Itoa(port)))

	second, err := pair.listen()
	testkit.Must(t, err)
	defer second.Close()
	testkit.Equal(t, "the other is on loopback too", strings.HasPrefix(second.Addr().String(), "127.0.0.1:"), true)

	pair.chosen = true
	_, err = pair.listen()
	testkit.Equal(t, "a chosen port that is taken is refused", err != nil, true)
}

func TestASandboxCannotDriveTheTerminal(t *testing.T) {
	const hostile = "a\x1b]0;title\a\tb\nc\u009b"
	for _, text := range []string{
		portTable([]contract.Port{{Port: 80, Program: hostile}}), serviceTable([]contract.Service{{Name: "web", Command: hostile}}),
	} {
		testkit.Equal(t, "the control characters in "+text, strings.Map(func(r rune) rune {
			if unicode.IsControl(r) {
				return r
			}
			return -1
		}, text), "\n\n")
	}
	testkit.Equal(t, "a log", logForTerminal("\x1b[1;32mready\x1b[0m\r\n\x1b[2J\tx\r"), "ready\n\ufffd[2J\tx\ufffd")
}
