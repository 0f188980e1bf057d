package preview

import (
	"cmp"
	"crypto/hmac"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
)

// A preview's label is its port, a hyphen, its environment's site, and a check on both. The check keeps one preview's name
// from giving away another's, and lets a bridge refuse a made-up name without reading the store.
const (
	checkLength  = 16
	secretLength = store.SiteLength + checkLength
)

var labelPattern = regexp.MustCompile(fmt.Sprintf(`^([1-9][0-9]{0,4})-([0-9a-f]{%d})[0-9a-f]{%d}$`, store.SiteLength, checkLength))

// tokenParameter is the member of a private URL's query that holds its token.
const tokenParameter = "agentmesh_token"

// Names makes and checks the host names and tokens of previews. They derive from the keyring, so those of any coordinator
// are good at any bridge.
type Names struct {
	domain Domain
	db     *store.Store
}

// NewNames returns the names below a domain.
func NewNames(db *store.Store, domain Domain) Names { return Names{domain, db} }

// address is what a preview's host name says.
type address struct {
	site string
	port int
}

func (n Names) label(a address) string {
	port := strconv.Itoa(a.port)
	return port + "-" + a.site + n.db.Keyring.Digest("preview name", a.site, port)[:checkLength]
}

// parse reports false for a host that is not the name of one of this mesh's previews.
func (n Names) parse(host string) (address, bool) {
	label, domain := split(host)
	parts := labelPattern.FindStringSubmatch(label)
	if parts == nil || !n.domain.Enabled() || domain != n.domain.name {
		return address{}, false
	}
	port, _ := strconv.Atoi(parts[1])
	a := address{parts[2], port}
	return a, hmac.Equal([]byte(label), []byte(n.label(a)))
}

// URL returns the address of a port's preview, without a token. It is empty if the mesh has no previews.
func (n Names) URL(environmentID string, port int) string {
	if !n.domain.Enabled() {
		return ""
	}
	return n.domain.scheme + "://" + n.label(address{n.db.Ports().Site(environmentID), port}) + "." + n.domain.hostPort() + "/"
}

// PrivateURL returns the address of a port's preview with a new token. A ttl of 0 stands for the defaults.
func (n Names) PrivateURL(ports model.Ports, exposure model.Exposure, ttl time.Duration, now time.Time) contract.ExposeReply {
	granted := pass{
		opensUntil: now.Add(cmp.Or(ttl, contract.DefaultPreviewTTL)),
		lastsUntil: now.Add(cmp.Or(ttl, contract.DefaultPreviewVisit)),
	}
	url := n.URL(ports.EnvironmentID, exposure.Port) + "?" + tokenParameter + "=" + n.sign(ports, exposure, granted)
	return contract.ExposeReply{URL: url, ExpiresAt: granted.opensUntil}
}

// pass is what a token says. In a URL it is good until opensUntil, and in the cookie until lastsUntil.
type pass struct{ opensUntil, lastsUntil time.Time }

// sign binds a pass to one exposure, and to the tenant's generation of tokens, so that revoking those ends it too.
func (n Names) sign(ports model.Ports, exposure model.Exposure, p pass) string {
	times := strconv.FormatInt(p.opensUntil.UnixMilli(), 36) + "." + strconv.FormatInt(p.lastsUntil.UnixMilli(), 36)
	generation := strconv.Itoa(n.db.Tenants.Get(ports.Tenant).Generation)
	return times + "." + n.db.Keyring.Digest("preview token", ports.EnvironmentID, exposure.Nonce, generation, times)
}

// verify returns the zero pass, which has long expired, for text that is not a token for the exposure.
func (n Names) verify(ports model.Ports, exposure model.Exposure, token string) pass {
	timeAt := func(text string) time.Time {
		milliseconds, _ := strconv.ParseInt(text, 36, 64) // Malformed text does not match the signed form of what it parses as.
		return time.UnixMilli(milliseconds)
	}
	parts := strings.SplitN(token, ".", 3)
	if len(parts) < 3 {
		return pass{}
	}
	claimed := pass{timeAt(parts[0]), timeAt(parts[1])}
	if !hmac.Equal([]byte(token), []byte(n.sign(ports, exposure, claimed))) {
		return pass{}
	}
	return claimed
}
