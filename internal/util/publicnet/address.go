// Package publicnet keeps connections that are made for a tenant away from private addresses and from the host's own.
// The egress proxy and webhooks share these rules.
package publicnet

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Exception allows addresses that are not public.
type Exception struct {
	Prefix netip.Prefix `json:"prefix"`
	// Port is 0 for every port.
	Port uint16 `json:"port,omitzero"`
}

// ParseException reads an address, an address with a port, or a CIDR range.
func ParseException(text string) (Exception, error) {
	var e Exception
	if addr, err := netip.ParseAddr(text); err == nil {
		e.Prefix = netip.PrefixFrom(addr, addr.BitLen())
	} else if target, err := netip.ParseAddrPort(text); err == nil && target.Port() != 0 {
		e = Exception{netip.PrefixFrom(target.Addr(), target.Addr().BitLen()), target.Port()}
	} else if prefix, err := netip.ParsePrefix(text); err == nil {
		e.Prefix = prefix
	} else {
		return e, fmt.Errorf(
			"%q must be an address, an address with a port, or a range, such as 127.0.0.1, [::1]:8080 or 10.0.0.0/8", text)
	}
	e.Prefix = e.Prefix.Masked()
	if e.Prefix.Addr().Is4In6() {
		e.Prefix = netip.PrefixFrom(e.Prefix.Addr().Unmap(), e.Prefix.Bits()-96)
	}
	return e, nil
}

var (
	globalUnicast = netip.MustParsePrefix("2000::/3")
	nat64         = netip.MustParsePrefix("64:ff9b::/96")
	sixToFour     = netip.MustParsePrefix("2002::/16")

	// specialRanges are the ranges that are not public, in IPv4 and within globalUnicast.
	specialRanges = []netip.Prefix{
		netip.MustParsePrefix("0.0.0.0/8"),
		netip.MustParsePrefix("10.0.0.0/8"),
		netip.MustParsePrefix("100.64.0.0/10"), // CGNAT
		netip.MustParsePrefix("127.0.0.0/8"),
		netip.MustParsePrefix("168.63.129.16/32"), // Azure's service for its own machines
		netip.MustParsePrefix("169.254.0.0/16"),
		netip.MustParsePrefix("172.16.0.0/12"),
		netip.MustParsePrefix("192.0.0.0/24"),
		netip.MustParsePrefix("192.0.2.0/24"),
		netip.MustParsePrefix("192.88.99.0/24"),
		netip.MustParsePrefix("192.168.0.0/16"),
		netip.MustParsePrefix("198.18.0.0/15"),
		netip.MustParsePrefix("198.51.100.0/24"),
		netip.MustParsePrefix("203.0.113.0/24"),
		netip.MustParsePrefix("224.0.0.0/3"), // Multicast, reserved and broadcast
		netip.MustParsePrefix("2001::/23"),   // Includes Teredo
		netip.MustParsePrefix("2001:db8::/32"),
		netip.MustParsePrefix("3fff::/20"),
	}
)

// Rules allow every public address, and those others that they list.
type Rules []Exception

// Allows reports whether a resolved address is public or has an exception. own lists the host's addresses.
func (r Rules) Allows(target netip.AddrPort, own []netip.Addr) bool {
	addr := target.Addr().Unmap().WithZone("")
	return isPublic(addr, own) || slices.ContainsFunc(r, func(e Exception) bool {
		return e.Prefix.Contains(addr) && (e.Port == 0 || e.Port == target.Port())
	})
}

// isPublic judges an IPv6 address that embeds an IPv4 one, by NAT64 or 6to4, as that IPv4 address.
func isPublic(addr netip.Addr, own []netip.Addr) bool {
	switch bytes := addr.As16(); {
	case slices.Contains(own, addr):
		return false
	case nat64.Contains(addr):
		return isPublic(netip.AddrFrom4([4]byte(bytes[12:])), own)
	case sixToFour.Contains(addr):
		return isPublic(netip.AddrFrom4([4]byte(bytes[2:6])), own)
	case !addr.Is4() && !globalUnicast.Contains(addr):
		return false
	}
	return !slices.ContainsFunc(specialRanges, func(prefix netip.Prefix) bool { return prefix.Contains(addr) })
}

// privateSuffixes are the top-level names that are reserved for, or customary in, private networks.
var privateSuffixes = []string{"localhost", "localdomain", "local", "internal", "intranet", "corp", "home", "lan", "arpa", "svc"}

// MayBePublic judges a name that this machine cannot resolve. A last label that begins with a digit is
// another spelling of an address, such as 127.1 or 0x7f.1, which a proxy or another resolver might accept.
func MayBePublic(name string) bool {
	dot := strings.LastIndexByte(name, '.')
	last := name[dot+1:]
	return dot >= 0 && last != "" && last[0] >= 'a' && last[0] <= 'z' && !slices.Contains(privateSuffixes, last)
}
