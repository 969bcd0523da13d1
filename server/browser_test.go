//go:build integration

package server

import (
	"context"
	"image/color"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

// actOutTenures gives "settlement/eu" a tenure with each kind of end, then a holder and a queue.
func actOutTenures(t *testing.T, api stubs, worker, operator account) {
	ctx, cancel := context.WithCancel(worker.context(t))
	var waiting sync.WaitGroup
	t.Cleanup(func() {
		cancel()
		waiting.Wait()
	})
	const name = "settlement/eu"
	request := func(holder, jobKey string, ttl time.Duration) *leasedv1.AcquireRequest {
		return &leasedv1.AcquireRequest{Name: name, Holder: holder, JobKey: jobKey, Value: holder + ".bank.internal:8080", Ttl: durationpb.New(ttl), Wait: durationpb.New(time.Hour)}
	}
	// The sleeps are the tenures' lengths, which the timeline draws.
	work := func(holder, jobKey string, ttl, length time.Duration) int64 {
		granted, err := api.Acquire(ctx, request(holder, jobKey, ttl))
		mustSucceed(t, err)
		time.Sleep(length)
		_, err = api.Renew(ctx, &leasedv1.RenewRequest{Name: name, Generation: granted.GetLease().GetGeneration()})
		mustSucceed(t, err)
		return granted.GetLease().GetGeneration()
	}
	release := func(generation int64, outcome *leasedv1.Outcome) {
		_, err := api.Release(ctx, &leasedv1.ReleaseRequest{Name: name, Generation: generation, Outcome: outcome, CompleteJob: outcome.GetExitStatus() == 0})
		mustSucceed(t, err)
	}
	release(work("worker-1", "batch-41", time.Minute, 2*time.Second), workDone())
	work("worker-2", "batch-42", 3*time.Second, time.Second)
	release(work("worker-3", "batch-42", time.Minute, 1500*time.Millisecond), workFailed(7))
	work("worker-1", "batch-42", time.Minute, 2*time.Second)
	_, err := api.Revoke(operator.context(t), &leasedv1.RevokeRequest{Name: name, Reason: "stuck on a bad row", Force: true, Ban: seconds(3600)})
	mustSucceed(t, err)
	work("worker-3", "batch-42", 5*time.Minute, 0)
	for index, holder := range []string{"worker-2", "worker-4"} {
		waiting.Go(func() { _, _ = api.Acquire(ctx, request(holder, "batch-42", time.Minute)) })
		testbed.Eventually(t, holder+" to queue", func() bool {
			state, _ := api.Get(ctx, &leasedv1.GetRequest{Name: name})
			return len(state.GetState().GetWaiters()) > index
		})
	}
	time.Sleep(time.Second)
}

func TestStatusPageInChromium(t *testing.T) {
	t.Parallel()
	worker, operator := newAccount("settlement", "*", "read, hold"), newAccount("on-call", "*", "read, hold, admin")
	s := newSite(t)
	s.ctx = operator.context(t)
	running := launch(t, Config{Database: s.own.Name(), AuthFile: authFileOf(t, worker, operator)})
	n, site := &node{running.dial(t, nil), s, running}, "http://anyone:"+operator.credential+"@"+running.httpAddress
	b := newBrowser(t)
	actOutNights(n)
	actOutTenures(t, n.stubs, worker, operator)

	b.open(site+"/lease?name=settlement/eu", 1240, 600)
	for _, text := range []string{"worker-3.bank.internal:8080", "stuck on a bad row", "no renewal for", "batch-41", "exit status 7"} {
		b.awaitText(text)
	}
	heights := b.picture("status-lease.png")
	for result, shade := range map[string]color.RGBA{
		"held": {0x5f, 0xd0, 0x96, 0xff}, "completed": {0xa6, 0xc4, 0xf2, 0xff}, "failed": {0xf4, 0x83, 0x7d, 0xff},
		"expired": {0xf7, 0xb5, 0x3e, 0xff}, "revoked": {0xc9, 0xa7, 0xf5, 0xff},
	} {
		// A bar is 24 pixels high. A badge has the same colour, but is lower.
		if heights[shade] < 23 {
			t.Errorf("no bar shows a tenure that is %s: its colour is at most %d pixels high", result, heights[shade])
		}
	}
	b.open(site+"/jobs", 1240, 500)
	if height := b.picture("status-jobs.png")[color.RGBA{0xc6, 0x28, 0x28, 0xff}]; height < 100 {
		t.Errorf("the jobs in trouble are marked for only %d pixels", height)
	}
	b.open(site+"/", 1240, 380)
	b.picture("status-list.png")
	b.want(`[...document.querySelectorAll(".name")].filter(e => e.getClientRects().length > 1).map(e => e.innerText)`, "")

	const script = `<script>document.body.remove()</script>`
	n.take(n.ctx, t, " ", script)
	n.take(n.ctx, t, strings.Repeat("long", 60)+"\u202e", strings.Repeat("x", 250))
	// The page came with a password in its address, and must still refresh.
	b.awaitText(script)
	_, err := chromedp.RunResponse(b.ctx, chromedp.Click(chromedp.CSS(`a[href="lease?name=+"]`)))
	mustSucceed(t, err)
	b.want(`document.querySelector("main h1").innerText`, "␣ held")

	// A long name wraps rather than push the other columns out of sight.
	b.open(site+"/", 1240, 380)
	b.want(`document.getElementById("leases").scrollWidth <= document.getElementById("leases").clientWidth`, "true")

	for name, path := range map[string]string{"list": "/", "jobs": "/jobs", "lease": "/lease?name=settlement/eu", "job": "/lease?name=billing/export"} {
		b.open(site+path, 390, 800)
		b.wantNothingBeyond(390)
		b.picture("narrow-" + name + ".png")
	}
}

func TestSeatsAndHandoverInChromium(t *testing.T) {
	n := alone(t)
	actOutSeats(n)
	actOutHandover(n)
	n.fillSeats("crawl", 1000, 120)
	site := "http://" + n.running.httpAddress
	b := newBrowser(t)
	for name, path := range map[string]string{
		"together": "/", "seats": pageOf("export"), "seat": pageOf("export#seat-2"), "many-seats": pageOf("crawl"), "handover": pageOf("leader"),
	} {
		b.open(site+path, 1240, 380)
		b.wantNothingBeyond(1240)
		b.picture("status-" + name + ".png")
		b.do(chromedp.EmulateViewport(390, 800))
		b.wantNothingBeyond(390)
		b.picture("narrow-" + name + ".png")
	}

	// All 1,000 marks fit on a phone's screen, and follow the seats.
	b.open(site+pageOf("crawl"), 390, 800)
	b.want(`[document.querySelectorAll(".marks a").length, document.querySelector(".marks").getBoundingClientRect().bottom < 800]`, "1000,true")
	n.fillSeats("crawl", 1000, 1)
	b.awaitText("121 of 1000 seats held")
	b.want(`document.querySelectorAll(".marks [data-is=held]").length`, "121")
	for _, step := range [][2]string{{".marks a:last-child", "crawl#seat-1000"}, {"#owner a", "crawl"}} {
		_, err := chromedp.RunResponse(b.ctx, chromedp.Click(chromedp.CSS(step[0])))
		mustSucceed(t, err)
		b.want(`document.querySelector("main h1 bdi").innerText`, step[1])
	}
}

func TestRefreshingDisturbsNothing(t *testing.T) {
	n := alone(t)
	for _, name := range strings.Split("cdefghijkl", "") {
		n.hold(name)
	}
	site := "http://" + n.running.httpAddress
	b := newBrowser(t)
	b.open(site+"/", 390, 600)
	b.do(chromedp.SendKeys(chromedp.CSS("input[type=search]"), "half typed"))
	const watched = `document.getElementById("lease-68")`
	b.evaluate(`document.activeElement.setSelectionRange(2, 6), scrollTo(0, 300)`)
	n.hold("y-later")
	b.awaitText("y-later")
	b.want(`[document.activeElement.value, document.activeElement.selectionStart, document.activeElement.selectionEnd, scrollY]`, "half typed,2,6,300")

	// A row that appears above the reader moves neither the row in view, nor its focus or selection.
	b.evaluate(watched + `.scrollIntoView(), ` + watched + `.querySelector("a").focus(), getSelection().selectAllChildren(` + watched + `.querySelector(".holder"))`)
	place := `[Math.round(` + watched + `.getBoundingClientRect().top / 5), document.activeElement.innerText, getSelection()]`
	n.hold("a-earlier")
	b.awaitText("a-earlier")
	b.want(place, "0,h,holder")

	b.evaluate(`getSelection().selectAllChildren(document.getElementById("clock"))`)
	selected := b.evaluate("getSelection()")
	b.awaitText("Updates wait")
	b.want("getSelection()", selected)

	b.do(chromedp.Click(chromedp.CSS("#live")), chromedp.Navigate(site+"/jobs"))
	b.want(`document.getElementById("live").checked`, "false")
	b.do(chromedp.Click(chromedp.CSS("#live")), chromedp.Navigate(site+"/"))
	b.want(`document.getElementById("live").checked`, "true")
}

func TestAnOpenPageExplainsAnOutageAndRecovers(t *testing.T) {
	t.Parallel()
	direct, err := url.Parse(testbed.Mongo(t))
	mustSucceed(t, err)
	proxy := testbed.StartProxy(t, direct.Host)
	running := launch(t, Config{MongoURI: "mongodb://" + proxy.Address() + "/?directConnection=true"})
	_, err = running.dial(t, nil).Acquire(t.Context(), &leasedv1.AcquireRequest{Name: "billing", Ttl: seconds(600)})
	mustSucceed(t, err)
	b := newBrowser(t)
	b.open("http://"+running.httpAddress+"/", 1240, 380)
	b.do(chromedp.SendKeys(chromedp.CSS("input[type=search]"), "half typed"))

	proxy.Cut()
	b.awaitText("Holders stop at their deadline")
	b.want(`[/request_id/.test(document.body.innerText), document.querySelector("main.stale .name").innerText, document.activeElement.value]`, "false,billing,half typed")
	b.picture("outage.png")
	proxy.Heal()
	testbed.Eventually(t, "the notice to go", func() bool {
		return b.evaluate(`document.querySelector(".stale, #problem *")`) == "null"
	})
}

func TestStatusPagePagesThroughTenThousandLeases(t *testing.T) {
	pageThroughLeases(t, 10_000)
}
