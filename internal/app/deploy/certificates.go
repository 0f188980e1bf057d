package deploy

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io/fs"
	"net"
	"os"
	"time"
)

const authorityYears, nodeYears = 20, 2

func (d *Deployment) writeCertificates() error {
	if _, err := os.Stat(d.Path(CAFile)); errors.Is(err, fs.ErrNotExist) {
		template := &x509.Certificate{
			Subject:               pkix.Name{CommonName: "agentmesh deployment"},
			IsCA:                  true,
			BasicConstraintsValid: true,
			KeyUsage:              x509.KeyUsageCertSign,
		}
		if err := d.issue(template, nil, authorityYears, CAFile, caKeyFile); err != nil {
			return err
		}
		if err := os.Chmod(d.Path(CAFile), 0o644); err != nil {
			return err
		}
	}
	authority, err := tls.LoadX509KeyPair(d.Path(CAFile), d.Path(caKeyFile))
	if err != nil {
		return err
	}
	for i := range d.Nodes {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: nodeName(i)}, KeyUsage: x509.KeyUsageDigitalSignature,
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		}
		if ip := net.ParseIP(d.Nodes[i].Host); ip != nil {
			template.IPAddresses = []net.IP{ip}
		} else {
			template.DNSNames = []string{d.Nodes[i].Host}
		}
		base := "nats/" + nodeName(i)
		if err := d.issue(template, &authority, nodeYears, base+".pem", base+"-key.pem"); err != nil {
			return err
		}
	}
	return nil
}

// issue writes a new key and its certificate. If authority is nil, the certificate is self-signed.
func (d *Deployment) issue(template *x509.Certificate, authority *tls.Certificate, years int, certName, keyName string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	if authority == nil {
		authority = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(years, 0, 0)
	certificate, err := x509.CreateCertificate(rand.Reader, template, authority.Leaf, key.Public(), authority.PrivateKey)
	if err != nil {
		return err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	if err := d.write(keyName, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))); err != nil {
		return err
	}
	return d.write(certName, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))
}
