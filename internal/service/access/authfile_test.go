package access

import (
	"reflect"
	"strings"
	"testing"
)

var (
	hashA = hashPrefix + strings.Repeat("a", 64)

	sampleAuthFile = `principals:
  - name: settlement
    credentials: [` + hashA + `]
    certificates: ["cn:worker"]
    allow:
      - leases: ["settlement/*", nightly]
        permissions: [read, hold]
  - name: prometheus
    certificates: dns:Prometheus.example
`
)

func TestAuthFileAsPeopleSaveIt(t *testing.T) {
	patterns := []pattern{{text: "settlement/", isPrefix: true}, {text: "nightly"}}
	settlement := &principal{name: "settlement", allowed: map[Permission][]pattern{Read: patterns, Hold: patterns}}
	want := principals{
		{hash: [32]byte([]byte(strings.Repeat("\xaa", 32)))}: settlement,
		{identity: "cn:worker"}:                              settlement,
		{identity: "dns:prometheus.example"}:                 {name: "prometheus", allowed: map[Permission][]pattern{}},
	}
	for name, content := range map[string]string{
		"clean":            sampleAuthFile,
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(sampleAuthFile, "\n", "\r\n"),
		"blank lines":      strings.ReplaceAll(sampleAuthFile, "\n", "  \n\n"),
		"document markers": "# who may\n---\n" + sampleAuthFile + "---\n",
		"no last newline":  strings.TrimSpace(sampleAuthFile),
	} {
		if got, err := parseAuthFile([]byte(content), true); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
	}
}

func TestBadAuthFileIsRefusedWithItsLine(t *testing.T) {
	for _, test := range []struct{ old, new, refusal string }{
		{"principals:", "users:", `line 1: unknown key "users"`},
		{"    allow:", "    alow:", `line 5: unknown key "alow"`},
		{"permissions:", "leases:", `line 7: duplicate key "leases"`},
		{"name: prometheus", "name: settlement", `line 8: duplicate principal "settlement", first on line 2`},
		{"name: prometheus", `name: ""`, "line 8: name is required"},
		{"name: prometheus", "name: [a]", "line 8: expected text"},
		{"name: prometheus", "allow: []", `line 8: a principal needs a "name"`},
		{"nightly", "night*ly", `line 6: the lease pattern "night*ly" may have "*" only once`},
		{"nightly", `""`, "line 6: the lease pattern is empty"},
		{"nightly", "*", "line 6: did not find expected alphabetic or numeric character; put a pattern"},
		{"nightly", "*ly", "line 6: YAML takes this for an alias; put a pattern"},
		{"principals:", "\tprincipals:", "line 1: found character that cannot start any token; indent with spaces"},
		{"hold]", "own]", `line 7: unknown permission "own"`},
		{"[read, hold]", "read, hold", "line 7: several permissions go in a list"},
		{"[read, hold]", "[]", "line 6: a rule needs both"},
		{hashA, "sha256:abc", "line 3: a credential is listed by its hash"},
		{hashA, "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855", "line 3: this is the hash of an empty credential"},
		{"dns:Prometheus.example", "cn:worker", `line 9: this already identifies principal "settlement"`},
		{"dns:Prometheus.example", "worker", `line 9: a certificate is listed as`},
		{"dns:Prometheus.example", "", `line 8: principal "prometheus" needs "credentials" or "certificates"`},
		{"[read, hold]", "[&r read, *r]", "line 7: YAML aliases"},
		{"  - name: prometheus", "---\nprincipals:\n  - name: prometheus", "line 8: a second YAML document"},
		{"    allow:", "\tallow:", "line 5:"},
		{sampleAuthFile, "# nothing\n", "the file is empty"},
		{sampleAuthFile, strings.Repeat("[", 1<<20), "exceeded max depth"},
	} {
		_, err := parseAuthFile([]byte(strings.Replace(sampleAuthFile, test.old, test.new, 1)), true)
		wantError(t, err, test.refusal)
	}
	_, err := parseAuthFile([]byte(sampleAuthFile), false)
	wantError(t, err, "line 4: certificates can be checked only if leased is started with --tls-client-ca")
}

func TestErrorsNeverQuoteASecretPastedIntoTheAuthFile(t *testing.T) {
	credential, _ := NewCredential()
	for _, test := range []struct{ old, secret, line string }{
		{hashA, credential, "line 3"},
		{"allow", credential, "line 5"},
		{"hold", credential, "line 7"},
		{hashA, "hunter2hunter2", "line 3"},
		{sampleAuthFile, "mongodb://user:hunter2@db/", "line 1"},
	} {
		_, err := parseAuthFile([]byte(strings.Replace(sampleAuthFile, test.old, test.secret, 1)), true)
		wantError(t, err, test.line)
		if err != nil && strings.Contains(err.Error(), test.secret[:12]) {
			t.Errorf("the error quotes the secret: %v", err)
		}
	}
}

func FuzzAuthFile(f *testing.F) {
	f.Add([]byte(sampleAuthFile))
	f.Add([]byte("principals: &a [*a]"))
	f.Fuzz(func(t *testing.T, content []byte) {
		parsed, err := parseAuthFile(content, true)
		if err != nil && credentialSyntax.MatchString(err.Error()) {
			t.Fatalf("the error quotes a credential: %v", err)
		}
		for shown, known := range parsed {
			if shown == (proof{}) && !strings.Contains(string(content), strings.Repeat("0", 64)) || known.name == "" {
				t.Fatalf("accepted the proof %v for principal %q", shown, known.name)
			}
		}
	})
}
