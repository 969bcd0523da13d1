//go:build integration

package server

import (
	"bytes"
	"context"
	"flag"
	"image/color"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

var screenshots = flag.String("screenshots", "", "keep the status page's screenshots in this directory")

// browse loads a page in headless Chromium, and returns its DOM and the height of the tallest patch of each colour.
func browse(t *testing.T, url, name, size string) (dom string, heights map[color.RGBA]int) {
	t.Helper()
	dir := t.TempDir()
	picture := filepath.Join(dir, name)
	if *screenshots != "" {
		picture = filepath.Join(*screenshots, name)
	}
	arguments := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--hide-scrollbars", "--enable-logging=stderr",
		"--user-data-dir=" + filepath.Join(dir, "profile"), "--window-size=" + size, "--dump-dom", "--screenshot=" + picture,
	}
	if os.Geteuid() == 0 {
		arguments = append(arguments, "--no-sandbox")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var log bytes.Buffer
	chromium := exec.CommandContext(ctx, "chromium", append(arguments, url)...)
	chromium.Stderr = &log
	output, err := chromium.Output()
	// The console is where a blocked style sheet or a malformed drawing is reported.
	if err != nil || strings.Contains(log.String(), ":CONSOLE") {
		t.Fatalf("chromium: %v\n%s", err, &log)
	}

	content, err := os.ReadFile(picture)
	mustSucceed(t, err)
	image, err := png.Decode(bytes.NewReader(content))
	mustSucceed(t, err)
	heights = map[color.RGBA]int{}
	for x := range image.Bounds().Dx() {
		var above color.RGBA
		for y, top := 0, 0; y < image.Bounds().Dy(); y++ {
			if shade := color.RGBAModel.Convert(image.At(x, y)).(color.RGBA); shade != above {
				above, top = shade, y
			}
			heights[above] = max(heights[above], y-top+1)
		}
	}
	return string(output), heights
}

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
	release := func(generation int64) {
		_, err := api.Release(ctx, &leasedv1.ReleaseRequest{Name: name, Generation: generation, CompleteJob: true})
		mustSucceed(t, err)
	}
	release(work("worker-1", "batch-41", time.Minute, 2*time.Second))
	work("worker-2", "batch-42", 3*time.Second, time.Second)
	release(work("worker-3", "batch-42", time.Minute, 1500*time.Millisecond))
	work("worker-1", "batch-43", time.Minute, 2*time.Second)
	_, err := api.Revoke(operator.context(t), &leasedv1.RevokeRequest{Name: name, Reason: "stuck on a bad row", Force: true})
	mustSucceed(t, err)
	work("worker-3", "batch-43", 5*time.Minute, 0)
	for index, holder := range []string{"worker-2", "worker-1"} {
		waiting.Go(func() { _, _ = api.Acquire(ctx, request(holder, "batch-43", time.Minute)) })
		testbed.Eventually(t, holder+" to queue", func() bool {
			state, _ := api.Get(ctx, &leasedv1.GetRequest{Name: name})
			return len(state.GetState().GetWaiters()) > index
		})
	}
	time.Sleep(time.Second)
}

func TestStatusPageInChromium(t *testing.T) {
	worker, operator := newAccount("settlement", "*", "read, hold"), newAccount("on-call", "*", "read, admin")
	running := launch(t, Config{AuthFile: authFileOf(t, worker, operator)})
	api, site := running.dial(t, nil), "http://anyone:"+operator.credential+"@"+running.httpAddress
	actOutTenures(t, api, worker, operator)

	dom, heights := browse(t, site+"/lease?name=settlement/eu", "status-lease.png", "1240,790")
	for _, text := range []string{"worker-3.bank.internal:8080", "stuck on a bad row", "no renewal for", "batch-41"} {
		if !strings.Contains(dom, text) {
			t.Errorf("the lease's page lacks %q:\n%s", text, dom)
		}
	}
	for end, shade := range map[string]color.RGBA{
		"held": {0x5f, 0xd0, 0x96, 0xff}, "released": {0xa6, 0xc4, 0xf2, 0xff}, "expired": {0xf7, 0xb5, 0x3e, 0xff}, "revoked": {0xf4, 0x83, 0x7d, 0xff},
	} {
		// A bar is 24 pixels high. A badge has the same colour, but is lower.
		if heights[shade] < 23 {
			t.Errorf("no bar shows a tenure that is %s: its colour is at most %d pixels high", end, heights[shade])
		}
	}

	const script = `<script>document.body.remove()</script>`
	api.take(worker.context(t), t, "settlement/us", "worker-4")
	api.take(worker.context(t), t, "reports/nightly", script)
	_, err := api.Disable(operator.context(t), &leasedv1.DisableRequest{Name: "settlement/apac", Reason: "migration"})
	mustSucceed(t, err)
	for path, name := range map[string]string{"/": "status-list.png", "/lease?name=reports/nightly": "status-script.png"} {
		dom, _ := browse(t, site+path, name, "1240,380")
		if !strings.Contains(dom, `holder">&lt;script&gt;document.body.remove()&lt;/script&gt;<`) {
			t.Errorf("%s does not show the holder as text:\n%s", path, dom)
		}
	}
}

func TestStatusPagePagesThroughTenThousandLeases(t *testing.T) {
	pageThroughLeases(t, 10_000)
}
