package preview

import (
	"errors"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
)

const localhost = "localhost"

// Domain is the value of --preview-domain: where browsers find previews. With the zero value a mesh has none.
type Domain struct {
	scheme, name string
	// port is empty for the scheme's own.
	port string
}

// Localhost returns the domain of previews on this machine. Browsers take every name below it for loopback, and for secure.
func Localhost() Domain { return Domain{scheme: "http", name: localhost} }

var domainPattern = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?(\.[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)*$`)

var (
	errNotADomain = errors.New("it must look like preview.example.com, preview.example.com:8443 or localhost")
	errInsecure   = errors.New("a browser keeps a preview's cookie only over https, or below localhost; put a proxy with TLS in front")
)

// Set implements [pflag.Value]. It takes a name, perhaps with a scheme, a port, or the "*." of its wildcard.
func (d *Domain) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	if text == "" {
		*d = Domain{}
		return nil
	}
	if !strings.Contains(text, "://") {
		text = "//" + text
	}
	given, err := url.Parse(strings.TrimSuffix(text, "/"))
	if err != nil || *given != (url.URL{Scheme: given.Scheme, Host: given.Host}) {
		return errNotADomain
	}
	parsed := Domain{given.Scheme, strings.Trim(strings.TrimPrefix(given.Hostname(), "*"), "."), given.Port()}
	if parsed.scheme == "" {
		parsed.scheme = "https"
		if parsed.local() {
			parsed.scheme = "http"
		}
	}
	if err := parsed.check(); err != nil {
		return err
	}
	*d = parsed
	return nil
}

func (d Domain) check() error {
	const maxName = 253 - len("65535-.") - secretLength
	_, notAnAddress := netip.ParseAddr(d.name)
	port, notAPort := strconv.ParseUint(d.port, 10, 16)
	switch {
	case !domainPattern.MatchString(d.name), len(d.name) > maxName, notAnAddress == nil:
		return errNotADomain
	case d.port != "" && (notAPort != nil || port == 0), d.scheme != "http" && d.scheme != "https":
		return errNotADomain
	case d.scheme == "http" && !d.local():
		return errInsecure
	}
	return nil
}

// String implements [pflag.Value].
func (d Domain) String() string {
	if !d.Enabled() {
		return ""
	}
	return d.scheme + "://" + d.hostPort()
}

// Flag defines --preview-domain, which fills the domain.
func (d *Domain) Flag(flags *pflag.FlagSet) {
	flags.Var(d, "preview-domain", "domain below which previews have their names, the same for all coordinators and bridges, "+
		"as in preview.example.com or localhost:8080")
}

// Type implements [pflag.Value].
func (Domain) Type() string { return "domain" }

// Enabled reports whether the mesh has previews.
func (d Domain) Enabled() bool { return d.name != "" }

func (d Domain) local() bool { return strings.HasSuffix("."+d.name, "."+localhost) }

// OnBridge returns the domain with the port of a bridge, if it names none and has no proxy with TLS in front.
func (d Domain) OnBridge(port int) Domain {
	if d.scheme == "http" && d.port == "" {
		d.port = strconv.Itoa(port)
	}
	return d
}

// hostPort leaves out a scheme's own port, as a browser does.
func (d Domain) hostPort() string {
	if d.port == "" || d.scheme+d.port == "https443" || d.scheme+d.port == "http80" {
		return d.name
	}
	return net.JoinHostPort(d.name, d.port)
}

// split returns the first label of a host and the rest, without a port or a final dot.
func split(host string) (label, rest string) {
	name := (&url.URL{Host: strings.ToLower(host)}).Hostname()
	label, rest, _ = strings.Cut(strings.TrimSuffix(name, "."), ".")
	return label, rest
}

// Claims reports whether a host is set apart for previews. It must then get no route of the API, and is no origin that may use it.
//
// A name that looks like a preview's is claimed under any domain, so that a bridge which lacks the flag is safe too.
// Other names below localhost are not, because developers give those to their own pages.
func (d Domain) Claims(host string) bool {
	label, rest := split(host)
	return labelPattern.MatchString(label) || (d.Enabled() && d.name != localhost && strings.HasSuffix("."+rest, "."+d.name))
}
