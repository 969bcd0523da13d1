package server

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

func pageOf(name string) string { return "/lease?name=" + url.QueryEscape(name) }

func seatFor(name, holder string, seats int) *leasedv1.AcquireSeatRequest {
	return &leasedv1.AcquireSeatRequest{
		Acquire: &leasedv1.AcquireRequest{Name: name, Holder: holder, Ttl: seconds(600), Wait: seconds(600)}, Seats: int32(seats),
	}
}

// fillSeats takes so many of a name's seats, in no order.
func (n *node) fillSeats(name string, seats, taken int) {
	n.t.Helper()
	var acquiring errgroup.Group
	acquiring.SetLimit(128)
	for index := range taken {
		acquiring.Go(func() error {
			_, err := n.AcquireSeat(n.ctx, seatFor(name, fmt.Sprintf("node-%04d", index), seats))
			return err
		})
	}
	mustSucceed(n.t, acquiring.Wait())
}

// actOutSeats gives "export" four seats: two held, one delayed, one disabled, and a waiter.
func actOutSeats(n *node) {
	for _, holder := range []string{"host-a", "host-b", "host-c"} {
		_, err := n.AcquireSeat(n.ctx, seatFor("export", holder, 4))
		mustSucceed(n.t, err)
	}
	_, err := n.Revoke(n.ctx, &leasedv1.RevokeRequest{Name: "export#seat-2", Reason: "bad disk"})
	mustSucceed(n.t, err)
	_, err = n.Disable(n.ctx, &leasedv1.DisableRequest{Name: "export#seat-4", Reason: "less load"})
	mustSucceed(n.t, err)
	ctx, cancel := context.WithCancel(n.ctx)
	var waiting errgroup.Group
	waiting.Go(func() error {
		_, err := n.AcquireSeat(ctx, seatFor("export", "host-d", 4))
		return err
	})
	n.t.Cleanup(func() {
		cancel()
		_ = waiting.Wait()
	})
	n.awaitQueue("export", "host-d")
}

// actOutHandover asks "blue", which holds "leader", to make way for "green", the second in the queue.
func actOutHandover(n *node) (blue *leasedv1.Lease, green <-chan acquired) {
	blue = n.grant(&leasedv1.AcquireRequest{Name: "leader", Holder: "blue", Ttl: seconds(600)})
	n.queue(n.ctx, &leasedv1.AcquireRequest{Name: "leader", Holder: "red", Wait: seconds(600)})
	n.awaitQueue("leader", "red")
	green = n.queue(n.ctx, &leasedv1.AcquireRequest{Name: "leader", Holder: "green", Ttl: seconds(600), Wait: seconds(600)})
	n.awaitQueue("leader", "red", "green")
	_, err := n.Handover(n.ctx, &leasedv1.HandoverRequest{Name: "leader", To: "green", Reason: "deploy", Grace: seconds(3600)})
	mustSucceed(n.t, err)
	return blue, green
}

func (l *launched) wantRows(t *testing.T, query string, names ...string) {
	t.Helper()
	wantEqual(t, "the rows of "+query, strings.Join(l.namesOnEveryPage(t, query), ","), strings.Join(names, ","))
}

func TestThePageShowsSeatsTogether(t *testing.T) {
	n := alone(t)
	actOutSeats(n)
	n.fillSeats("quiet", 3, 1)
	// This only looks like a seat.
	n.hold("plain#seat-1")
	page := n.running

	page.wantRows(t, "", "export", "plain#seat-1", "quiet")
	page.wantRows(t, "?all=on", "export", "plain#seat-1", "quiet")
	page.wantRows(t, "?search=host-d", "export")
	page.wantRows(t, "?search=Export%23seat-3", "export#seat-3")
	page.wantRows(t, "?prefix=export%23seat-", "export#seat-1", "export#seat-2", "export#seat-3", "export#seat-4")
	page.wantOnPage(t, "/", http.StatusOK,
		"export 2 of 4 seats held 1 delayed 1 disabled host-a in seat 1, host-c in seat 3 1 host-d", "quiet 1 of 3 seats held node-0000 in seat 1")
	page.wantOnPage(t, "/?search=host-c", http.StatusOK, "1 disabled host-c in seat 3, …")
	page.wantOnPage(t, pageOf("export"), http.StatusOK, "2 of 4 seats held", "Queue for any seat host-d",
		"Seat 1 held host-a", "Seat 2 delayed", "for host-b to stop. It was revoked: “bad disk”", "Seat 3 held host-c", "Seat 4 free disabled", "“less load”")
	page.wantOnPage(t, pageOf("export#seat-3"), http.StatusOK, "Seat 3 of export 2 of 4 seats held", "Waiting in the shared queue: 1", "Holderhost-c")
	page.wantOnPage(t, pageOf("quiet#seat-3"), http.StatusOK, "free Seat 3 of quiet 1 of 3 seats held")
	page.wantOnPage(t, pageOf("quiet#seat-4"), http.StatusNotFound, "No lease is named")
}

func TestAThousandSeatsMakeOneRow(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	page := launch(t, Config{Database: s.own.Name(), Logger: slog.New(slog.DiscardHandler)})
	n := &node{page.dial(t, nil), s, page}
	// The name with seats is the last row of the first page.
	var want []string
	var acquiring errgroup.Group
	for index := range 99 {
		name := fmt.Sprintf("a%02d", index)
		want = append(want, name)
		acquiring.Go(func() error {
			_, err := n.AcquireSeat(n.ctx, seatFor(name, "holder", 2))
			return err
		})
	}
	mustSucceed(t, acquiring.Wait())
	n.fillSeats("crawl", 1000, 1000)
	n.hold("last")

	page.wantRows(t, "", append(want, "crawl", "last")...)
	page.wantRows(t, "?search=node-", "crawl")
	holder := n.state("crawl#seat-777").GetLease().GetHolder()
	page.wantOnPage(t, "/?search="+holder, http.StatusOK, "crawl 1000 of 1000 seats held "+holder+" in seat 777")
	page.wantOnPage(t, pageOf("crawl")+"&seats=16", http.StatusOK, "1–50", "951–1000", "Seat 751 ", "Seat 777 held "+holder, "Seat 800 ")
	for _, seats := range []string{"", "0", "x", "20", "21"} {
		_, text := page.fetch(t, pageOf("crawl")+"&seats="+seats, visit{})
		wantEqual(t, "rows of page "+seats, strings.Count(text, `<tbody id="seat-`), 50)
	}
}

func TestASeatShowsNothingOfANameThatTheVisitorMayNotRead(t *testing.T) {
	t.Parallel()
	operator := newAccount("operator", "*", "read, hold")
	ofName, ofSeat := newAccount("name", "export", "read"), newAccount("seat", "export#seat-1", "read")
	running := launch(t, Config{AuthFile: authFileOf(t, operator, ofName, ofSeat)})
	api := running.dial(t, nil)
	for _, holder := range []string{"host-a", "host-b"} {
		_, err := api.AcquireSeat(operator.context(t), seatFor("export", holder, 2))
		mustSucceed(t, err)
	}
	for _, path := range []string{"/", pageOf("export#seat-1")} {
		if _, page := running.fetch(t, path, ofSeat.visit()); !strings.Contains(page, "host-a") || strings.Contains(page, "seats held") {
			t.Errorf("%s, to a reader of one seat:\n%s", path, page)
		}
		if _, page := running.fetch(t, path, ofName.visit()); !strings.Contains(page, "2 of 2 seats held") {
			t.Errorf("%s, to a reader of the name:\n%s", path, page)
		}
	}
}

func TestThePageFollowsAHandover(t *testing.T) {
	n := alone(t)
	blue, green := actOutHandover(n)
	for _, path := range []string{"/", pageOf("leader")} {
		n.running.wantOnPage(t, path, http.StatusOK, "held handover", "Handover to green by", "“deploy”. blue is asked to stop", "revoked in about 1 h")
	}
	n.running.wantOnPage(t, pageOf("leader"), http.StatusOK, "Queue green", "red")
	n.release(blue)
	mustSucceed(t, (<-green).err)
	n.running.wantOnPage(t, pageOf("leader"), http.StatusOK, "leader held Holdergreen", "History",
		"handover to green by", "“deploy”", "blue", "released asked to make way for green")
}

func TestThePageSaysThatAHandoverEndedInARevoke(t *testing.T) {
	n := alone(t)
	held := n.grant(&leasedv1.AcquireRequest{Name: "leader", Holder: "blue", Ttl: seconds(6)})
	n.queue(n.ctx, &leasedv1.AcquireRequest{Name: "leader", Holder: "green"})
	testbed.Eventually(t, "the waiter", func() bool {
		mustSucceed(t, n.renew(held))
		return len(n.state("leader").GetWaiters()) == 1
	})
	_, err := n.Handover(n.ctx, &leasedv1.HandoverRequest{Name: "leader", To: "green", Grace: seconds(0.001)})
	mustSucceed(t, err)
	testbed.Eventually(t, "the revoke", func() bool { return n.renew(held) != nil })
	n.running.wantOnPage(t, pageOf("leader"), http.StatusOK, "handover to green", "blue", "revoked by", "did not stop within", "asked to make way for green")
}
