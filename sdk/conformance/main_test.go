//go:build conformance

package conformance

import (
	"flag"
	"sync"
	"testing"
	"time"

	"github.com/leasedhq/leased/internal/testing/testbed"
)

const (
	// patience only bounds a test that is going to fail.
	patience = time.Minute
	// shortTTL is for tests that wait for a TTL to pass. It rides out the stalls of a
	// busy machine, where one commit can take 3 s.
	shortTTL = 5 * time.Second
	// longTTL outlasts any test, so a lease that has it was not freed by expiry.
	longTTL = time.Hour
)

var languages = []string{"go", "python", "python-asyncio", "typescript", "java"}

// These keep the suite from starving the renewals that it tests.
var (
	// starting lets one runtime or deployment start at a time.
	starting sync.Mutex
	// running bounds the subtests that are under way.
	running = make(chan struct{}, 10)
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so the default of one for each core is far too few.
	if err := flag.Set("test.parallel", "100"); err != nil {
		panic(err)
	}
	testbed.Main(m)
}

func inEachLanguage(t *testing.T, test func(t *testing.T, language string)) {
	atOnceInEachLanguage(t, func(t *testing.T, language string) {
		running <- struct{}{}
		t.Cleanup(func() { <-running })
		test(t, language)
	})
}

// atOnceInEachLanguage is for the longest tests, which must not be left for last.
func atOnceInEachLanguage(t *testing.T, test func(t *testing.T, language string)) {
	for _, language := range languages {
		t.Run(language, func(t *testing.T) {
			t.Parallel()
			test(t, language)
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}
