package main

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/leasedhq/leased/internal/testing/testbed"
)

func TestServeHasNoHTTPAPIUntilItIsAskedFor(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string]struct {
		code   int
		phrase string
	}{
		"--log-level=info": {http.StatusNotImplemented, "start leased with --http-api"},
		"--http-api":       {http.StatusOK, `"lease"`},
	} {
		instance := testbed.StartLeased(t, testbed.Mongo(t), "--database", testbed.Database(t), flag)
		response, err := http.Post("http://"+instance.HTTPAddress+"/leased.v1.LeaseService/Acquire", "application/json", strings.NewReader(`{"name": "job"}`))
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if response.StatusCode != want.code || !strings.Contains(string(body), want.phrase) {
			t.Errorf("with %s: %d %s", flag, response.StatusCode, body)
		}
	}
}
