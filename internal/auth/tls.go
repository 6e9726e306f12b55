package auth

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"time"
)

// NewCertificate returns a self-signed certificate and its key, in PEM. Clients trust it by its
// fingerprint, so neither its names nor its dates matter to them.
func NewCertificate() ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "skep"},
		DNSNames:    []string{"skep"},
		NotBefore:   time.Now().AddDate(0, 0, -1),
		NotAfter:    time.Now().AddDate(100, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key)
	if err != nil {
		return nil, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return append(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...), nil
}

// ServerTLS returns the configuration for what NewCertificate made, and the fingerprint that pins it.
func ServerTLS(certificateAndKey []byte) (*tls.Config, []byte, error) {
	pair, err := tls.X509KeyPair(certificateAndKey, certificateAndKey)
	if err != nil {
		return nil, nil, err
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS13, NextProtos: []string{"h2", "http/1.1"}}
	return config, fingerprint(pair.Leaf), nil
}

// ErrWrongServer means that something answered which is not the cluster that a token names.
var ErrWrongServer = errors.New("its certificate is not the one that the token names")

// ClientTLS trusts the one server that has this fingerprint.
func ClientTLS(pinned []byte, protocol string) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		NextProtos:         []string{protocol},
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection checks the pin instead of a chain
		VerifyConnection: func(state tls.ConnectionState) error {
			if !bytes.Equal(fingerprint(state.PeerCertificates[0]), pinned) {
				return ErrWrongServer
			}
			return nil
		},
	}
}

func fingerprint(certificate *x509.Certificate) []byte {
	sum := sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
	return sum[:]
}
