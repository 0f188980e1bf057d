package egress

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/net/proxy"
)

// Upstream is how the worker's machine reaches the network. The zero value connects directly.
// Its URLs may hold a password, so it is kept only in memory.
type Upstream struct {
	HTTPProxy  string `json:"httpProxy,omitzero"`
	HTTPSProxy string `json:"httpsProxy,omitzero"`
	NoProxy    string `json:"noProxy,omitzero"`
	// Authorities holds PEM certificates that are trusted besides the system's.
	Authorities []byte `json:"authorities,omitzero"`
}

// proxyPorts has the default port of each kind of proxy that can be used.
var proxyPorts = map[string]string{"http": "80", "https": "443", "socks5": "1080", "socks5h": "1080"}

// ReadUpstream reads the usual proxy variables, in either case.
func ReadUpstream(getenv func(string) string) (upstream Upstream, err error) {
	upstream.NoProxy = cmp.Or(getenv("NO_PROXY"), getenv("no_proxy"))
	upstream.HTTPProxy, err = readProxyURL(getenv, "HTTP_PROXY")
	if err != nil {
		return upstream, err
	}
	upstream.HTTPSProxy, err = readProxyURL(getenv, "HTTPS_PROXY")
	return upstream, err
}

func readProxyURL(getenv func(string) string, name string) (string, error) {
	value := cmp.Or(getenv(name), getenv(strings.ToLower(name)))
	if value == "" {
		return "", nil
	}
	if !strings.Contains(value, "://") {
		value = "http://" + value
	}
	parsed, err := url.Parse(value)
	if err != nil || parsed.Hostname() == "" || proxyPorts[parsed.Scheme] == "" {
		// The parser's error would repeat the password.
		return "", fmt.Errorf("%s must be an http, https or socks5 URL, such as http://user:password@proxy.example:3128, "+
			"with any special character of the password escaped", name)
	}
	return value, nil
}

// WithoutCredentials returns the same proxies with no user or password, which a sandbox may be told.
func (u Upstream) WithoutCredentials() Upstream {
	for _, address := range []*string{&u.HTTPProxy, &u.HTTPSProxy} {
		if parsed, err := url.Parse(*address); err == nil {
			parsed.User = nil
			*address = parsed.String()
		}
	}
	return u
}

// proxyFor returns the proxy through which to reach a URL, or nil. The host's own loopback is always reached directly.
func (u Upstream) proxyFor(target *url.URL) (*url.URL, error) {
	if canonical(target.Hostname()) == HostName {
		return nil, nil
	}
	return (&httpproxy.Config{HTTPProxy: u.HTTPProxy, HTTPSProxy: u.HTTPSProxy, NoProxy: u.NoProxy}).ProxyFunc()(target)
}

// roots returns nil if the system's authorities are all that is trusted.
func (u Upstream) roots() *x509.CertPool {
	if len(u.Authorities) == 0 {
		return nil
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	pool.AppendCertsFromPEM(u.Authorities)
	return pool
}

// proxyCredentials returns the header by which a proxy's URL logs in, if it has a user.
func proxyCredentials(via *url.URL) map[string]string {
	if via.User == nil {
		return nil
	}
	password, _ := via.User.Password()
	login := base64.StdEncoding.EncodeToString([]byte(via.User.Username() + ":" + password))
	return map[string]string{"Proxy-Authorization": "Basic " + login}
}

// proxyRefusal gives only the status of a proxy's reply, since the rest may quote the credentials.
func proxyRefusal(status int) error {
	if status == http.StatusProxyAuthRequired {
		return errors.New("the worker's own proxy wants a valid user and password; " +
			"the worker's operator can give them in HTTPS_PROXY and HTTP_PROXY")
	}
	return fmt.Errorf("the worker's own proxy answered %d %s; ask the worker's operator", status, http.StatusText(status))
}

// dialThrough opens a tunnel to address through the worker's proxy.
func (n *network) dialThrough(ctx context.Context, via *url.URL, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if !isWeb(via.Scheme) {
		socks, err := proxy.FromURL(via, proxy.Direct)
		if err != nil {
			return nil, err
		}
		return socks.(proxy.ContextDialer).DialContext(ctx, "tcp", address)
	}
	dial := new(net.Dialer).DialContext
	if via.Scheme == "https" {
		dial = (&tls.Dialer{Config: &tls.Config{RootCAs: n.roots()}}).DialContext
	}
	conn, err := dial(ctx, "tcp", net.JoinHostPort(via.Hostname(), cmp.Or(via.Port(), proxyPorts[via.Scheme])))
	if err != nil {
		return nil, fmt.Errorf("reach the worker's own proxy: %w", err)
	}
	early, err := connect(conn, via, address)
	if err != nil {
		conn.Close()
		return nil, err
	}
	return &tunnelledConn{conn, io.MultiReader(strings.NewReader(early), conn)}, nil
}

// connect sends CONNECT and reads the reply. It returns what the far server has already sent after that.
func connect(conn net.Conn, via *url.URL, address string) (early string, _ error) {
	if err := conn.SetDeadline(time.Now().Add(dialTimeout)); err != nil {
		return "", err
	}
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: address}, Host: address, Header: http.Header{}}
	for name, value := range proxyCredentials(via) {
		request.Header.Set(name, value)
	}
	if err := request.Write(conn); err != nil {
		return "", fmt.Errorf("reach the worker's own proxy: %w", err)
	}
	reader := bufio.NewReader(io.LimitReader(conn, maxHeaderBytes))
	response, err := http.ReadResponse(reader, request) //nolint:bodyclose // The body is the tunnel.
	if err != nil {
		return "", errors.New("the worker's own proxy did not answer in HTTP; ask the worker's operator")
	}
	if response.StatusCode != http.StatusOK {
		return "", proxyRefusal(response.StatusCode)
	}
	buffered, _ := reader.Peek(reader.Buffered()) // It cannot fail for bytes that are buffered.
	return string(buffered), conn.SetDeadline(time.Time{})
}

// tunnelledConn is a TCP or TLS connection whose first bytes were read along with a proxy's reply.
type tunnelledConn struct {
	net.Conn
	reader io.Reader
}

func (c *tunnelledConn) Read(into []byte) (int, error) { return c.reader.Read(into) }

func (c *tunnelledConn) CloseWrite() error {
	return c.Conn.(interface{ CloseWrite() error }).CloseWrite()
}
