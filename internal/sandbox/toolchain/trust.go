package toolchain

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"software.sslmate.com/src/go-pkcs12"
)

// bundleVariables are the variables from which various tools take the path of a file of trusted certificates.
var bundleVariables = []string{
	"SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT",
	"GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO",
}

// systemBundles are where systems keep their trusted certificates.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"}

// Authorities are the certificates that the worker trusts, if its variables name any. They include no private key.
type Authorities struct {
	// Extra holds, as PEM, those that the system does not have.
	Extra []byte
	// bundle holds the system's and the extra ones as PEM, and keyStore the same for Java if there are extra ones.
	bundle, keyStore []byte
}

// ReadAuthorities reads the files that the worker's variables name. Like most tools, it skips one that it cannot read.
func ReadAuthorities(getenv func(string) string) (authorities Authorities, err error) {
	var files []string
	for _, name := range bundleVariables {
		if file := getenv(name); file != "" && !slices.Contains(files, file) {
			files = append(files, file)
		}
	}
	for _, dir := range filepath.SplitList(getenv("SSL_CERT_DIR")) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			files = append(files, filepath.Join(dir, entry.Name()))
		}
	}
	if len(files) == 0 {
		return authorities, nil
	}

	seen := map[string]bool{}
	system, extra := readCertificates(systemBundles, seen), readCertificates(files, seen)
	all := slices.Concat(system, extra)
	authorities.Extra, authorities.bundle = encodePEM(extra), encodePEM(all)
	if len(extra) == 0 {
		return authorities, nil
	}
	entries := make([]pkcs12.TrustStoreEntry, len(all))
	for i, certificate := range all {
		// Java keeps one entry for each name, and two authorities can have one subject.
		entries[i] = pkcs12.TrustStoreEntry{Cert: certificate, FriendlyName: fmt.Sprint("authority-", i)}
	}
	authorities.keyStore, err = pkcs12.Passwordless.EncodeTrustStoreEntries(entries, "")
	return authorities, err
}

// readCertificates returns the certificates in PEM files that are not yet in seen, and adds them to it.
func readCertificates(files []string, seen map[string]bool) (certificates []*x509.Certificate) {
	for _, file := range files {
		content, _ := os.ReadFile(file)
		for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
			if block.Type != "CERTIFICATE" || seen[string(block.Bytes)] {
				continue
			}
			seen[string(block.Bytes)] = true
			if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
				certificates = append(certificates, certificate)
			}
		}
	}
	return certificates
}

func encodePEM(certificates []*x509.Certificate) []byte {
	var text bytes.Buffer
	for _, certificate := range certificates {
		text.Write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}))
	}
	return text.Bytes()
}

func (s Settings) configureTrust(sandbox Sandbox) {
	const bundle, keyStore = "certificates.pem", "certificates.p12"
	authorities := sandbox.Authorities
	// An image has authorities of its own, which are replaced only if the network needs others.
	if len(authorities.bundle) == 0 || (sandbox.Image && len(authorities.Extra) == 0) {
		return
	}
	s.Files[bundle] = authorities.bundle
	for _, name := range bundleVariables {
		s.Env[name] = filepath.Join(s.dir, bundle)
	}
	if len(authorities.Extra) == 0 {
		return
	}

	// Java, wget and others read no variable, so their files are replaced.
	s.Files[keyStore] = authorities.keyStore
	s.overlayInJDKs(sandbox, "lib/security/cacerts", keyStore)
	s.overlayInJDKs(sandbox, "jre/lib/security/cacerts", keyStore)
	for _, path := range systemBundles {
		s.Overlays[path] = bundle
	}
}
