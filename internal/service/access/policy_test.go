package access

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if text == "" && err != nil || text != "" && (err == nil || !strings.Contains(err.Error(), text)) {
		t.Errorf("got error %v, want %q", err, text)
	}
}

func TestWritePolicyBindsLeasesToCollections(t *testing.T) {
	narrow := []string{"settlement/*=bank.payments", "a=b=logs.day.*", "audit=audit_*.*"}
	everything := []string{"*=*.*"}
	for _, test := range []struct {
		policy                               []string
		lease, database, collection, refusal string
	}{
		{narrow, "settlement/eu", "bank", "payments", ""},
		{narrow, "a=b", "logs", "day.1", ""},
		{narrow, "audit", "audit_2026", "events", ""},
		{narrow, "settlement", "bank", "payments", `--allow-write "settlement=bank.payments"`},
		{narrow, "settlement/eu", "bank", "payments2", "does not let"},
		{narrow, "settlement/eu", "Bank", "payments", "does not let"},
		{narrow, "settlement/eu", "audit_2026", "events", "does not let"},
		{narrow, "audit/x", "audit_2026", "events", "does not let"},
		{nil, "job", "bank", "payments", "does not let"},
		{everything, "job", "bank", "systems", ""},
		{everything, "job", "leased", "fences", "service's own"},
		{everything, "job", "LEASED", "fences", "service's own"},
		{everything, "job", "admin", "users", "MongoDB's own"},
		{everything, "job", "config", "transactions", "MongoDB's own"},
		{everything, "job", "Local", "oplog.rs", "MongoDB's own"},
		{everything, "job", "bank", "system.views", "MongoDB's own"},
		{everything, "job", "bank", "enxcol_.cards.esc", "MongoDB's own"},
		{everything, "job", "bank.system", "views", "not the name of a database"},
		{everything, "job", "leased\x00", "fences", "not the name of a database"},
		{everything, "job", "bank", "$cmd", "not the name of a collection"},
	} {
		policy, err := ParseWritePolicy(test.policy)
		if err != nil {
			t.Fatal(err)
		}
		t.Run(test.lease+"="+test.database+"."+test.collection, func(t *testing.T) {
			wantError(t, policy.Check([]string{test.lease}, test.database, test.collection, "leased"), test.refusal)
		})
	}
}

func TestBadWritePolicyIsRefused(t *testing.T) {
	for entry, refusal := range map[string]string{
		"":                   "LEASES=DATABASE.COLLECTION",
		"bank.payments":      "LEASES=DATABASE.COLLECTION",
		"job=bank":           "LEASES=DATABASE.COLLECTION",
		"=bank.payments":     "the lease pattern is empty",
		"job=.payments":      "the database is empty",
		"job=bank.":          "the collection is empty",
		"*/eu=bank.payments": "only once, at its end",
		"job = bank.x":       "a space",
		"a\tb=bank.x":        "control characters",
		"job=admin.*":        "never writable",
		"job=bank.system.*":  "never writable",
	} {
		_, err := ParseWritePolicy([]string{"ok=bank.x", entry})
		wantError(t, err, refusal)
	}
}

func TestOverlapMeansThatSomeNameMatchesBoth(t *testing.T) {
	text := rapid.StringMatching(`[ab]{0,3}`)
	rapid.Check(t, func(t *rapid.T) {
		p := pattern{text: text.Draw(t, "pattern"), isPrefix: rapid.Bool().Draw(t, "is prefix")}
		prefix := text.Draw(t, "prefix")
		names, found := []string{prefix}, false
		for ; len(names) > 0; names = names[1:] {
			found = found || p.matches(names[0])
			if len(names[0]) < 4 {
				names = append(names, names[0]+"a", names[0]+"b")
			}
		}
		if p.overlaps(prefix) != found {
			t.Fatalf("overlaps is %v, but a search says %v", !found, found)
		}
	})
}
