package endpoints

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"
)

func dial(t *testing.T, addresses ...string) *Pool {
	t.Helper()
	pool, err := Dial(addresses, Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return pool
}

func TestNamesSpreadOverInstancesAndStayWhenOneIsMissing(t *testing.T) {
	three := dial(t, "127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3")
	two := dial(t, "127.0.0.1:3", "127.0.0.1:2", "127.0.0.1:3")
	loads := map[string]int{}
	for shard := range 3000 {
		name := fmt.Sprint("group/shards/", shard)
		preferred := three.instances[three.pick(name, 0)].address
		loads[preferred]++
		if other := two.instances[two.pick(name, 0)].address; preferred != "127.0.0.1:1" && other != preferred {
			t.Fatalf("%s goes to %s in one pool and %s in the other", name, preferred, other)
		}
	}
	for address, load := range loads {
		if load < 900 || load > 1100 {
			t.Errorf("%s is preferred for %d of 3,000 names", address, load)
		}
	}
}

func TestSettingsThatCannotWorkAreNamed(t *testing.T) {
	for _, test := range []struct {
		addresses []string
		config    Config
		want      string
	}{
		{nil, Config{}, "from 1 to 64 endpoints"},
		{[]string{"localhost"}, Config{}, "must be HOST:PORT"},
		{[]string{"http://localhost:7420"}, Config{}, "must be HOST:PORT"},
		{[]string{"localhost:1,localhost:2"}, Config{}, "must be HOST:PORT"},
		{[]string{"localhost:70000"}, Config{}, "must be HOST:PORT"},
		{[]string{"localhost:7420"}, Config{Credential: "secret\n"}, "printable ASCII"},
		{[]string{"leased.invalid:7420"}, Config{Credential: "secret"}, "turn on TLS"},
	} {
		if err := check(test.addresses, test.config); err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%v: got %v, want it to say %q", test.addresses, err, test.want)
		}
	}
	for address, config := range map[string]Config{
		"[::1]:7420":          {Credential: "secret"},
		"leased.invalid:7420": {Credential: "secret", TLS: &tls.Config{}},
	} {
		if err := check([]string{address}, config); err != nil {
			t.Error(err)
		}
	}
}
