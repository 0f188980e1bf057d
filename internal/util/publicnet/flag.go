package publicnet

import (
	"net/netip"
	"strings"
)

// Set adds comma-separated exceptions. With String and Type, it lets Rules be the value of a flag.
func (r *Rules) Set(list string) error {
	if list == "" {
		return nil
	}
	for text := range strings.SplitSeq(list, ",") {
		exception, err := ParseException(strings.TrimSpace(text))
		if err != nil {
			return err
		}
		*r = append(*r, exception)
	}
	return nil
}

// String returns the exceptions in the form that Set reads.
func (r Rules) String() string {
	texts := make([]string, len(r))
	for i, e := range r {
		texts[i] = e.Prefix.String()
		if e.Port != 0 {
			texts[i] = netip.AddrPortFrom(e.Prefix.Addr(), e.Port).String()
		}
	}
	return strings.Join(texts, ",")
}

// Type names the kind of value in a flag's help.
func (Rules) Type() string { return "addresses" }
