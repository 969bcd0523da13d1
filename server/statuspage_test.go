package server

import (
	"fmt"
	"html"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

// wantOnPage checks that a page's text has the phrases, in their order.
func (l *launched) wantOnPage(t *testing.T, path string, wantCode int, phrases ...string) {
	t.Helper()
	code, page := l.fetch(t, path, visit{})
	text := strings.Join(strings.Fields(html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(page, ""))), " ")
	rest := text
	for _, phrase := range phrases {
		_, after, found := strings.Cut(rest, phrase)
		if !found || code != wantCode {
			t.Errorf("%s: want %d with %q, got %d: %s", path, wantCode, phrase, code, text)
			return
		}
		rest = after
	}
}

// actOutNights runs nightly jobs over the last week. Tonight's slot was three hours ago.
func actOutNights(n *node) {
	tonight := time.Now().Add(-3 * time.Hour).Truncate(time.Hour).UTC()
	begin := func(name string, night int) *leasedv1.Lease {
		at := tonight.AddDate(0, 0, night)
		slack := seconds(6 * 3600)
		if name == "billing/export" {
			slack = seconds(3600)
		}
		return n.grant(&leasedv1.AcquireRequest{
			Name: name, Holder: fmt.Sprint("host-", 1-night%3), JobKey: at.Format(time.RFC3339), Ttl: seconds(600),
			Slot: &leasedv1.Slot{
				Time: timestamppb.New(at), NextTime: timestamppb.New(at.AddDate(0, 0, 1)), Schedule: fmt.Sprintf("0 %d * * * UTC", at.Hour()),
				MaxTries: 2, OverdueAfter: slack,
			},
		})
	}
	// A letter is a night: completed, failed twice, missed or running.
	for name, nights := range map[string]string{
		"backup/orders": "ccccccc", "backup/users": "ccmmcfc", "billing/export": "cfcmccm", "billing/invoices": "ccccccf",
		"reports/daily": "ccccccr", "search/reindex": "cccccmm",
	} {
		for index, result := range nights {
			night := index + 1 - len(nights)
			switch result {
			case 'c':
				n.finish(begin(name, night), workDone())
			case 'f':
				n.finish(begin(name, night), workFailed(7))
				n.finish(begin(name, night), workFailed(7))
			case 'r':
				begin(name, night)
			}
		}
	}
	_, err := n.Disable(n.ctx, &leasedv1.DisableRequest{Name: "billing/export", Reason: "schema migration"})
	mustSucceed(n.t, err)
}

func TestTheJobsViewSaysWhyANightWasLost(t *testing.T) {
	n := alone(t)
	actOutNights(n)
	n.hold("no-job")
	n.running.wantOnPage(t, "/jobs", http.StatusOK, "2 overdue 1 failed 1 running 2 ok",
		"billing/export", "overdue", "No host has started the slot of", "Disabled: “schema migration”",
		"search/reindex", "overdue", "No host has started the slot of", "check the hosts",
		"billing/invoices", "failed", "Try 2/2", "on host-1: failed, exit status 7. That was the slot's last try.",
		"backup/orders", "ok", "backup/users", "ok", "reports/daily", "host-1 has been running")
	n.running.wantOnPage(t, "/lease?name=billing/export", http.StatusOK, "overdue", "History",
		"disable by", "“schema migration”", "completed", "missed No host ran this slot", "completed", "Try 2/2", "failed exit status 7", "Try 1/2")

	for name, want := range map[string]string{
		"backup/users":   "completed completed missed completed failed completed",
		"billing/export": "completed failed completed missed completed completed missed",
		"reports/daily":  strings.Repeat("completed ", 6) + "running",
	} {
		_, page := n.running.fetch(t, "/jobs?search="+name, visit{})
		var got []string
		for _, mark := range regexp.MustCompile(`<li data-is="(\w+)"`).FindAllStringSubmatch(page, -1) {
			got = append(got, mark[1])
		}
		wantEqual(t, "the slots of "+name, strings.Join(got, " "), want)
	}
}

func TestTheJobsViewAsksForTheUpgrade(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.load("testdata/format-1.json")
	s.start().running.wantOnPage(t, "/jobs", http.StatusOK, "run leased upgrade")
}

func TestThePageSaysWhatKeepsALeaseFromCallers(t *testing.T) {
	n := alone(t)
	n.hold("banned")
	_, err := n.Revoke(n.ctx, &leasedv1.RevokeRequest{Name: "banned", Reason: "bad disk", Force: true, Ban: seconds(3600)})
	mustSucceed(t, err)
	until := n.state("banned").GetBans()[0].GetUntil().AsTime().Format(time.DateTime)
	n.hold("stopping")
	_, err = n.Revoke(n.ctx, &leasedv1.RevokeRequest{Name: "stopping", Reason: "stuck"})
	mustSucceed(t, err)
	n.grant(&leasedv1.AcquireRequest{Name: "silent", Holder: "crashed", Ttl: seconds(0.5), LockDelay: seconds(60)})
	testbed.Eventually(t, "the expiry", func() bool { return n.state("silent").GetLease() == nil })
	n.hold("held")

	for name, phrases := range map[string][]string{
		"banned":   {"1 banned", "holder is banned until " + until + " UTC: “bad disk”"},
		"stopping": {"delayed", "for holder to stop. It was revoked: “stuck”", "Last renewal: 2"},
		"silent":   {"delayed", "for the lock delay of crashed, which did not release (expired)", "Last renewal: 2"},
		"held":     {"Last renewal", "s ago"},
	} {
		n.running.wantOnPage(t, "/", http.StatusOK, phrases...)
		n.running.wantOnPage(t, "/lease?name="+name, http.StatusOK, phrases...)
	}
}

func TestSearchFindsWhatAPersonMeans(t *testing.T) {
	n := alone(t)
	n.finish(n.grant(&leasedv1.AcquireRequest{Name: "billing-eu", Holder: "Host-7", JobKey: "2026-05-29"}), workDone())
	n.hold("Größe\u202e")
	for search, want := range map[string]string{
		"billing-eu": "billing-eu", "Billing-eu": "billing-eu", " billing-eu\u00a0": "billing-eu", "-EU": "billing-eu", "host-7": "billing-eu", "05-29": "billing-eu",
		"GRO\u0308SSE": `Größe\u202e`, `e\u202e`: `Größe\u202e`, "holder": `Größe\u202e`, ".*": "",
	} {
		wantEqual(t, "found by "+search, strings.Join(n.running.namesOnEveryPage(t, "?search="+url.QueryEscape(search)), ","), want)
	}
	n.running.wantOnPage(t, "/?prefix=billing", http.StatusOK, "billing-eu", "free")
	n.running.wantOnPage(t, "/?search=biling", http.StatusOK, "There is no lease matching “biling”", "never been used")
	n.running.wantOnPage(t, "/lease?name=biling-eu", http.StatusNotFound, "No lease is named “biling-eu”", "never been used")
	wantEqual(t, "leases purged", n.purge("billing", 0), 1)
	n.running.wantOnPage(t, "/lease?name=billing-eu", http.StatusOK, "free", "Host-7")
}

func TestSearchAndJobsShowOnlyWhatTheVisitorMayRead(t *testing.T) {
	t.Parallel()
	operator, team := newAccount("operator", "*", "read, hold"), newAccount("team", "red/*", "read")
	running := launch(t, Config{AuthFile: authFileOf(t, operator, team)})
	api := running.dial(t, nil)
	for _, name := range []string{"blue/job", "red/job"} {
		_, err := api.Acquire(operator.context(t), hourly(name, hoursAgo(0), 0))
		mustSucceed(t, err)
	}
	for _, path := range []string{"/jobs", "/jobs?search=host0", "/?search=host0"} {
		if _, page := running.fetch(t, path, team.visit()); !strings.Contains(page, "red/job") || strings.Contains(page, "blue") {
			t.Errorf("%s:\n%s", path, page)
		}
	}
}
