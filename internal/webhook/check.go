package webhook

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/base64"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/util/publicnet"
)

const (
	secretPrefix = "whsec_"
	// Standard Webhooks asks for a key of this size.
	minKeyBytes, maxKeyBytes = 24, 64
	// lookupTimeout bounds the look-up of a URL's host when it is stored.
	lookupTimeout = 2 * time.Second
)

func invalid(field, format string, args ...any) error {
	return contract.Errorf(contract.InvalidArgument, field+" "+format, args...).WithField(field)
}

func newSecret() string {
	key := make([]byte, 32)
	rand.Read(key)
	return secretPrefix + base64.StdEncoding.EncodeToString(key)
}

// checkPut refuses what the rules of the request's type cannot.
func checkPut(ctx context.Context, request contract.PutWebhookRequest, rules publicnet.Rules) error {
	if err := checkTypes(request.Types); err != nil {
		return err
	}
	if err := checkSecret(request.Secret); err != nil {
		return err
	}
	return checkURL(ctx, request.URL, rules)
}

// checkSecret takes only the one spelling of a key that every receiver's library can read.
func checkSecret(secret string) error {
	key, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, secretPrefix))
	wellFormed := secret == secretPrefix+base64.StdEncoding.EncodeToString(key) && len(key) >= minKeyBytes && len(key) <= maxKeyBytes
	if secret == "" || wellFormed {
		return nil
	}
	return invalid("secret", "must be %s and then %d to %d random bytes in base64; leave it out to have one made",
		secretPrefix, minKeyBytes, maxKeyBytes)
}

// checkTypes refuses a type that no event has, since a receiver would wait for it in vain.
func checkTypes(types []string) error {
	known := events.LifecycleTypes()
	for _, eventType := range types {
		if !slices.Contains(known, eventType) {
			return invalid("types", "has one that no lifecycle event has; the types are: %s", strings.Join(known, ", "))
		}
	}
	return nil
}

// checkURL refuses a URL to which nothing could be sent. It only spares the tenant a wait. What protects private
// addresses is the check at each dial, because a name's addresses can change.
func checkURL(ctx context.Context, text string, rules publicnet.Rules) error {
	host, port, err := parseURL(text)
	if err != nil {
		return err
	}
	allowed, err := mayReach(ctx, host, port, rules)
	if err != nil || allowed {
		return err
	}
	return invalid("url", "names a host that is private or the mesh's own; "+
		"use a public one, or have the operator list its address in --webhook-allow-private")
}

func parseURL(text string) (host string, port uint16, _ error) {
	defaultPorts := map[string]string{"http": "80", "https": "443"}
	target, err := url.Parse(text)
	if err != nil || defaultPorts[target.Scheme] == "" || target.Hostname() == "" || strings.ContainsFunc(text, unicode.IsSpace) {
		return "", 0, invalid("url", "must be an HTTP URL without spaces, such as https://example.com/hooks")
	}
	if target.User != nil {
		return "", 0, invalid("url", "must not hold a user or a password; have the receiver check each request's signature instead")
	}
	number, err := strconv.ParseUint(cmp.Or(target.Port(), defaultPorts[target.Scheme]), 10, 16)
	if err != nil || number == 0 {
		return "", 0, invalid("url", "must have a port from 1 to 65535, or none")
	}
	return strings.ToLower(strings.TrimSuffix(target.Hostname(), ".")), uint16(number), nil
}

// mayReach reports whether the rules allow any address of a host. A name that cannot be resolved yet is judged by its form.
func mayReach(ctx context.Context, host string, port uint16, rules publicnet.Rules) (bool, error) {
	var addresses []netip.Addr
	if address, err := netip.ParseAddr(host); err == nil {
		addresses = append(addresses, address)
	} else if len(rules) > 0 || publicnet.MayBePublic(host) {
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		addresses, _ = net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	}
	if len(addresses) == 0 {
		return publicnet.MayBePublic(host), nil
	}
	own, err := publicnet.OwnAddresses()
	allowed := func(address netip.Addr) bool { return rules.Allows(netip.AddrPortFrom(address, port), own) }
	return slices.ContainsFunc(addresses, allowed), err
}
