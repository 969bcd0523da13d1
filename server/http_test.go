package server

import (
	"encoding/base64"
	"fmt"
	"html"
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
)

func TestEveryHTTPRouteButHealthNeedsAPrincipal(t *testing.T) {
	t.Parallel()
	viewer, scraper := newAccount("viewer", "*", "read"), newAccount("scraper", "", "")
	running := launch(t, Config{AuthFile: authFileOf(t, viewer, scraper), MetricsHandler: http.HandlerFunc(answerOK)})
	browser := visit{authorization: "Basic " + base64.StdEncoding.EncodeToString([]byte("anyone:"+viewer.credential))}
	posting := viewer.visit()
	posting.method = http.MethodPost
	visitors := []visit{{}, account{credential: "wrong"}.visit(), scraper.visit(), viewer.visit(), browser, posting}
	for path, want := range map[string][]int{
		"/healthz":        {200, 200, 200, 200, 200, 404},
		"/readyz":         {200, 200, 200, 200, 200, 404},
		"/metrics":        {401, 401, 200, 200, 200, 404},
		"/style.css":      {401, 401, 200, 200, 200, 405},
		"/":               {401, 401, 403, 200, 200, 405},
		"/live.js":        {401, 401, 200, 200, 200, 405},
		"/jobs":           {401, 401, 403, 200, 200, 405},
		"/lease?name=job": {401, 401, 403, 404, 404, 405},
		"/lease":          {401, 401, 400, 400, 400, 405},
		"/?page=%21":      {401, 401, 403, 400, 400, 405},
		"/debug/pprof/":   {401, 401, 404, 404, 404, 404},
	} {
		var got []int
		for _, visitor := range visitors {
			code, _ := running.fetch(t, path, visitor)
			got = append(got, code)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", path, got, want)
		}
	}
}

func TestAnOpenStatusPageAnswersOnlyToLocalNames(t *testing.T) {
	t.Parallel()
	running := launch(t, Config{})
	for host, want := range map[string]int{
		"127.0.0.1:7421": 200, "LocalHost:7421": 200, "localhost": 200, "[::1]:7421": 200,
		"site.example:7421": 403, "localhost.site.example": 403, "127.0.0.1.site.example": 403,
	} {
		page, _ := running.fetch(t, "/", visit{host: host})
		alive, _ := running.fetch(t, "/healthz", visit{host: host})
		if page != want || alive != http.StatusOK {
			t.Errorf("Host %s: / is %d and /healthz %d, want %d and 200", host, page, alive, want)
		}
	}
	if code, _ := launch(t, Config{Insecure: true}).fetch(t, "/", visit{host: "site.example"}); code != http.StatusOK {
		t.Errorf("with Insecure: %d", code)
	}
}

func TestStatusPagePagesThroughEveryLease(t *testing.T) {
	t.Parallel()
	pageThroughLeases(t, 250)
}

func pageThroughLeases(t *testing.T, count int) {
	running := launch(t, Config{Logger: slog.New(slog.DiscardHandler)})
	api := running.dial(t, nil)
	var want []string
	var acquiring errgroup.Group
	acquiring.SetLimit(128)
	for index := range count {
		name := fmt.Sprintf("shard/%05d", index)
		want = append(want, name)
		acquiring.Go(func() error {
			_, err := api.Acquire(t.Context(), &leasedv1.AcquireRequest{Name: name, Ttl: durationpb.New(time.Hour)})
			return err
		})
	}
	mustSucceed(t, acquiring.Wait())
	api.take(t.Context(), t, "unrelated", "a")

	for _, query := range []string{"?prefix=shard/", "?search=SHARD"} {
		if got := running.namesOnEveryPage(t, query); !slices.Equal(got, want) {
			t.Errorf("the pages of %s hold %d leases, want %d in order: %.200s", query, len(got), count, strings.Join(got, " "))
		}
	}
}

func (l *launched) namesOnEveryPage(t *testing.T, query string) (got []string) {
	names, next := regexp.MustCompile(`class="name"[^>]*>([^<]*)`), regexp.MustCompile(`rel="next" href="([^"]*)"`)
	for {
		_, page := l.fetch(t, "/"+query, visit{})
		rows := names.FindAllStringSubmatch(page, -1)
		for _, row := range rows {
			got = append(got, row[1])
		}
		link := next.FindStringSubmatch(page)
		if link == nil {
			return got
		}
		if len(rows) != 100 {
			t.Fatalf("a page before the last has %d leases", len(rows))
		}
		query = html.UnescapeString(link[1])
	}
}
