package local_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers/local"
)

const (
	// companyHost is the one host that a company's proxy serves. It has no address, as nothing has in an isolated test.
	companyHost     = "mirror.example"
	companyPassword = "the-proxys-password"
)

// behindCompanyProxy sets up this process as a machine whose only way out is a proxy that wants a password, and whose
// certificates come from the company's own authority. Through it, handler serves companyHost. The test must be isolated.
func behindCompanyProxy(t *testing.T, handler http.Handler) {
	certificate, authority := companyCertificate(t)
	origin := httptest.NewUnstartedServer(handler)
	origin.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	origin.StartTLS()
	t.Cleanup(origin.Close)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("worker:"+companyPassword)):
			w.WriteHeader(http.StatusProxyAuthRequired)
		case r.URL.Hostname() != companyHost:
			t.Errorf("the company's proxy was asked for %s", r.URL.Host)
			w.WriteHeader(http.StatusForbidden)
		case r.Method == http.MethodConnect:
			splice(w, origin.Listener.Addr().String())
		default:
			handler.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(proxy.Close)

	file := filepath.Join(t.TempDir(), "authority.pem")
	testkit.Must(t, os.WriteFile(file, authority, 0o600))
	t.Setenv("SSL_CERT_FILE", file)
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY"} {
		t.Setenv(name, "http://worker:"+companyPassword+"@"+proxy.Listener.Addr().String())
	}
}

// splice answers a CONNECT with a tunnel to address.
func splice(w http.ResponseWriter, address string) {
	server, err := net.Dial("tcp", address)
	if err != nil {
		w.WriteHeader(http.StatusBadGateway)
		return
	}
	defer server.Close()
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
	var upload sync.WaitGroup
	upload.Go(func() {
		_, _ = io.Copy(server, client) // However it ends, the tunnel is over.
		server.Close()
	})
	_, _ = io.Copy(client, server)
	client.Close()
	upload.Wait()
}

// companyCertificate returns a certificate for companyHost, and a PEM file that has its authority and also a private key.
func companyCertificate(t *testing.T) (_ tls.Certificate, authorityFile []byte) {
	issue := func(template, parent *x509.Certificate, signer *ecdsa.PrivateKey) (*x509.Certificate, *ecdsa.PrivateKey) {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		testkit.Must(t, err)
		if parent == nil {
			parent, signer = template, key
		}
		template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
		der, err := x509.CreateCertificate(rand.Reader, template, parent, &key.PublicKey, signer)
		testkit.Must(t, err)
		issued, err := x509.ParseCertificate(der)
		testkit.Must(t, err)
		return issued, key
	}
	authority, authorityKey := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "company"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil, nil)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: companyHost}, DNSNames: []string{companyHost}}
	leaf, key := issue(template, authority, authorityKey)
	private, err := x509.MarshalPKCS8PrivateKey(authorityKey)
	testkit.Must(t, err)
	authorityFile = append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}),
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Raw})...)
	return tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key}, authorityFile
}

// likeAWorker returns a provider that has this process's variables, which only an isolated test may use.
func likeAWorker(t *testing.T, config local.Config) *local.Provider {
	provider, err := local.New(testkit.Context(t), config)
	testkit.Must(t, err)
	return provider
}

func TestSandboxGoesOutThroughTheCompanysProxy(t *testing.T) {
	if !sandboxtest.Isolated(t) {
		return
	}
	behindCompanyProxy(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "hello", r.Header.Get("Authorization"))
	}))
	dir, strict := sandboxtest.Dir(t), spec()
	provider := likeAWorker(t, local.Config{Dir: dir})
	sandboxtest.InstallFetch(t, dir)
	strict.Input.Egress = &contract.Egress{Mode: contract.EgressStrict, AllowDomains: []string{companyHost}}
	b := create(t, provider, dir, strict)

	testkit.Equal(t, "plain HTTP", b.exec(t, "fetch http://"+companyHost).Stdout, "200 hello")
	testkit.Equal(t, "a tunnel", b.exec(t, "fetch https://"+companyHost), contract.ExecReply{Stdout: "200 hello"})
	testkit.Equal(t, "a route", b.exec(t, "fetch "+b.openRoute(t, "m", "https://"+companyHost)).Stdout, "200 helloBearer "+modelKey)
	testkit.Equal(t, "a host that is not listed", b.exec(t, "fetch http://other.example").Stdout[:3], "403")

	onHost := create(t, likeAWorker(t, local.Config{Dir: dir, Unconfined: true}), dir, spec())
	const look = `env; grep PRIVATE "$SSL_CERT_FILE";`
	for sandbox, script := range map[box]string{b: look + "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ /etc/agentmesh/*", onHost: look} {
		seen := sandbox.exec(t, script).Stdout
		if strings.Contains(seen, "worker:"+companyPassword) || strings.Contains(seen, "PRIVATE KEY") {
			t.Errorf("a sandbox on %s sees the proxy's password or the authority's key", sandbox.Describe().Name)
		}
	}
	testkit.Equal(t, "on host, with no password", onHost.exec(t, "fetch http://"+companyHost).Stdout, "407 ")
}
