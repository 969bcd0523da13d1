package gateway

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/service/gateway/token"
	"github.com/leasedhq/leased/internal/wire"
)

// uriUser is the user in every URI. Only the password says anything.
const uriUser = "leased"

// maxTokenBytes leaves room in a login's message for the command's other fields. The
// longest names take 6.4 KiB of it.
const maxTokenBytes = smallBytes - 512

// URI describes the connection string of one or more tenures.
type URI struct {
	Hosts []string
	TLS   bool
	// Database is the driver's default, and may be empty.
	Database string
	Tenures  Tenures
	Caller   access.Caller
}

// Seal returns the connection string, with a token for its password.
func (u URI) Seal(key []byte) (string, error) {
	password, err := token.Seal(key, token.Claims{Tenures: u.Tenures, Caller: u.Caller.Reference()})
	if err != nil {
		return "", err
	}
	if len(password) > maxTokenBytes {
		return "", wire.InvalidField("also", "and the caller's identity make a password of %d bytes, and a login has room for %d: use fewer or shorter names",
			len(password), maxTokenBytes)
	}
	// Without authSource, some drivers would log in to the URI's database and others to $external.
	options := url.Values{"authMechanism": {"PLAIN"}, "authSource": {"$external"}}
	if u.TLS {
		options.Set("tls", "true")
	}
	return fmt.Sprintf("mongodb://%s:%s@%s/%s?%s", uriUser, password, strings.Join(u.Hosts, ","), url.QueryEscape(u.Database), options.Encode()), nil
}

// Address is how other hosts are taken to reach a listener.
func Address(listener net.Listener) (string, error) {
	bound := listener.Addr().(*net.TCPAddr)
	if !bound.IP.IsUnspecified() {
		return bound.String(), nil
	}
	host, err := os.Hostname()
	return net.JoinHostPort(host, strconv.Itoa(bound.Port)), err
}

// CheckHost vets an address that is to stand in URIs.
func CheckHost(address string) error {
	host, port, err := net.SplitHostPort(address)
	if number, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || number == 0 || host == "" {
		return errors.New("is not HOST:PORT")
	}
	if strings.ContainsAny(host, "/?#@,% \t") || net.ParseIP(host).IsUnspecified() {
		return errors.New("does not name a host that drivers can connect to")
	}
	return nil
}
