package leasectl

import (
	"strings"
	"testing"
)

func TestWhatIsKeptOfAURI(t *testing.T) {
	for _, test := range []struct{ uri, database, options string }{
		{"mongodb://localhost", "", ""},
		{"mongodb://localhost?appName=a", "", "appName=a"},
		{"mongodb://a:1,[::1]:2/caf%C3%A9?replicaSet=rs0&w=1;journal=true", "café", "w=1&journal=true"},
		{"mongodb://user:12?secret@a/shop", "shop", ""},
		{"mongodb+srv://user:secret@cluster.invalid/shop?retryWrites=true&srvMaxHosts=2&srvServiceName=x", "shop", "retryWrites=true"},
		{"mongodb://a/?AUTHSOURCE=admin&authMechanism=X&authMechanismProperties=K:secret&gssapiServiceName=m", "", ""},
		{"mongodb://a/?tls=false&ssl=true&tlsInsecure=true&tlsCertificateKeyFilePassword=secret", "", ""},
		{"mongodb://a/?directConnection=true&connect=direct&loadBalanced=true&connectTimeoutMS=5", "", "connectTimeoutMS=5"},
		{"mongodb://a/?readPreferenceTags=dc:ny,rack:1&readPreferenceTags=&uuidRepresentation=standard", "",
			"readPreferenceTags=dc:ny,rack:1&readPreferenceTags=&uuidRepresentation=standard"},
	} {
		got, err := parseURISettings(test.uri)
		if err != nil || got.database != test.database || strings.Join(got.options, "&") != test.options {
			t.Errorf("%s: got %+v and error %v, want %q and %q", test.uri, got, err, test.database, test.options)
		}
	}
}

func FuzzNoPasswordIsKeptOrQuoted(f *testing.F) {
	for _, seed := range []string{"", "?", "1?", "/", ":", "%", "@", "@a/?"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, start string) {
		const secret = "s3cr3t"
		got, err := parseURISettings("mongodb://user:" + start + secret + "@host/shop?w=1")
		if err != nil && strings.Contains(err.Error(), secret) {
			t.Errorf("the error quotes the password: %v", err)
		}
		// After an @ the password has ended, by any driver's reading.
		if !strings.Contains(start, "@") && strings.Contains(got.database+strings.Join(got.options, "&"), secret) {
			t.Errorf("the password is kept: %+v", got)
		}
	})
}
