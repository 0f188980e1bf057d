package publicnet

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// The tests in this file call pure functions: they connect to nothing and look up no name.

func TestOnlyPublicAddressesAreAllowed(t *testing.T) {
	own := []netip.Addr{netip.MustParseAddr("11.0.0.7"), netip.MustParseAddr("2a00:1::7")}
	for want, addresses := range map[bool]string{
		true: `11.0.0.8 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255
			2a00:1::8 ::ffff:11.0.0.8 64:ff9b::11.0.0.8 2002:b00:8::1`,
		false: `0.0.0.0 0.1.2.3 127.0.0.1 127.255.0.9 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 169.254.1.1 100.64.0.1
			100.127.255.255 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
			:: ::1 fe80::1 fe80::1%eth0 fc00::1 fd12::1 fec0::1 ff02::1 2001::1 2001:db8::1
			::ffff:127.0.0.1 ::ffff:10.0.0.1 ::127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::127.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1
			2002:7f00:1::1 2002:c0a8:101::1
			11.0.0.7 ::ffff:11.0.0.7 64:ff9b::11.0.0.7 2002:b00:7::1 2a00:1::7 2a00:1::7%eth0`,
	} {
		for address := range strings.FieldsSeq(addresses) {
			testkit.Equal(t, address, Rules{}.Allows(netip.AddrPortFrom(netip.MustParseAddr(address), 443), own), want)
		}
	}
}

func TestExceptions(t *testing.T) {
	var rules Rules
	for _, text := range []string{"127.0.0.1:8080", "[::1]:8080", "192.168.0.5", "10.1.2.3/16", "::ffff:172.16.0.0/120", "11.0.0.7:22"} {
		exception, err := ParseException(text)
		testkit.Must(t, err)
		rules = append(rules, exception)
	}
	for want, targets := range map[bool]string{
		true: "127.0.0.1:8080 [::ffff:127.0.0.1]:8080 [::1]:8080 192.168.0.5:1 10.1.255.1:443 172.16.0.9:80 11.0.0.7:22",
		false: "127.0.0.1:8081 127.0.0.2:8080 0.0.0.0:8080 [::1]:80 192.168.0.6:1 10.2.0.1:443 " +
			"172.16.1.9:80 11.0.0.7:23 [64:ff9b::10.1.0.1]:443",
	} {
		for target := range strings.FieldsSeq(targets) {
			own := []netip.Addr{netip.MustParseAddr("11.0.0.7")}
			testkit.Equal(t, target, rules.Allows(netip.MustParseAddrPort(target), own), want)
		}
	}
	for _, text := range []string{"", "localhost", "localhost:80", "127.0.0.1:0", "127.0.0.1:70000", "10.0.0.0/33", "10.0.0.0/8:80"} {
		if _, err := ParseException(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
