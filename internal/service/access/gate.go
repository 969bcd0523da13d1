package access

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"
)

// reloadInterval makes a change count within a second, since it must be read twice.
const reloadInterval = 400 * time.Millisecond

// Files are the paths that secure a service. Each may be empty, but Cert and Key
// go together, and ClientCA needs them.
type Files struct {
	Cert, Key, ClientCA, Auth string
}

// Gate holds a service's certificates and principals, and identifies its callers.
type Gate struct {
	certificate *reloadable[tls.Certificate]
	clientCAs   *reloadable[*x509.CertPool]
	principals  *reloadable[principals]
	sources     []source
}

type source interface {
	poll(logger *slog.Logger)
	stale() bool
}

// Open reads the files. With none, the Gate admits everyone.
func Open(files Files) (*Gate, error) {
	gate := &Gate{}
	var err error
	if files.Cert != "" {
		if gate.certificate, err = load("--tls-cert", []string{files.Cert, files.Key}, parseKeyPair); err != nil {
			return nil, err
		}
		gate.sources = append(gate.sources, gate.certificate)
	}
	if files.ClientCA != "" {
		if gate.clientCAs, err = load("--tls-client-ca", []string{files.ClientCA}, parseAuthorities); err != nil {
			return nil, err
		}
		gate.sources = append(gate.sources, gate.clientCAs)
	}
	if files.Auth != "" {
		parse := func(contents [][]byte) (principals, error) { return parseAuthFile(contents[0], files.ClientCA != "") }
		if gate.principals, err = load("--auth-file", []string{files.Auth}, parse); err != nil {
			return nil, err
		}
		gate.sources = append(gate.sources, gate.principals)
	}
	return gate, nil
}

// Follow reloads the files as they change, until ctx ends. A version that
// cannot be used is logged, and the one before it stays in force.
func (g *Gate) Follow(ctx context.Context, logger *slog.Logger) {
	ticker := time.NewTicker(reloadInterval)
	defer ticker.Stop()
	for len(g.sources) > 0 {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			g.poll(logger)
		}
	}
}

func (g *Gate) poll(logger *slog.Logger) {
	for _, files := range g.sources {
		files.poll(logger)
	}
}

// Stale counts the files whose latest version could not be put in force.
func (g *Gate) Stale() int64 {
	var count int64
	for _, files := range g.sources {
		if files.stale() {
			count++
		}
	}
	return count
}

// Identify finds the caller behind a bearer credential and a TLS connection,
// either of which may be absent. A credential, if given, decides alone.
func (g *Gate) Identify(peer, credential string, connection *tls.ConnectionState) (Caller, error) {
	var certified []string
	if connection != nil && len(connection.VerifiedChains) > 0 {
		certified = identities(connection.VerifiedChains[0][0])
	}
	switch {
	case g.principals == nil && g.clientCAs == nil:
		return Unrestricted(peer), nil
	case g.principals == nil && len(certified) > 0:
		return Caller{Principal: certified[0], Peer: peer, unrestricted: true}, nil
	case g.principals == nil:
		return Caller{}, errors.New("this service needs a client certificate that has a name and is signed by its client CA")
	case credential != "":
		if caller, known := g.lookUp(peer, credentialProof(credential)); known {
			return caller, nil
		}
		return Caller{}, errors.New("the credential is not in the service's auth file")
	case len(certified) > 0:
		for _, identity := range certified {
			if caller, known := g.lookUp(peer, proof{identity: identity}); known {
				return caller, nil
			}
		}
		return Caller{}, fmt.Errorf("the client certificate (%q) is not in the service's auth file", strings.Join(certified, ", "))
	case g.clientCAs != nil:
		return Caller{}, errors.New(`this service needs a client certificate signed by its client CA, or "authorization: Bearer CREDENTIAL"`)
	default:
		return Caller{}, errors.New(`this service needs a credential, sent as "authorization: Bearer CREDENTIAL"`)
	}
}

func (g *Gate) lookUp(peer string, shown proof) (Caller, bool) {
	known := g.principals.current()[shown]
	if known == nil {
		return Caller{}, false
	}
	return Caller{Principal: known.name, Peer: peer, gate: g, proof: shown}, true
}
