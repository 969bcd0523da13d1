//go:build integration

package server

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"image/color"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/leasedhq/leased/internal/testing/testbed"
)

var screenshots = flag.String("screenshots", "", "keep the status page's screenshots in this directory")

// browser is a headless Chromium with one tab.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func chromiumOptions() []chromedp.ExecAllocatorOption {
	return append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.WSURLReadTimeout(time.Minute))
}

// newBrowser fails the test on any message in the console, which is where a script's error, a
// breach of the security policy or a malformed drawing is reported. A 503 is the test's to judge.
func newBrowser(t *testing.T) browser {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	ctx, stopChromium := chromedp.NewExecAllocator(ctx, chromiumOptions()...)
	ctx, closeTab := chromedp.NewContext(ctx)
	messages := chromedp.Console(ctx)
	var reading sync.WaitGroup
	reading.Go(func() {
		for message, err := range messages {
			if err == nil && !strings.Contains(message.Text, "status of 503") {
				t.Errorf("the console says: %s", message.Text)
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		stopChromium()
		cancel()
		reading.Wait()
	})
	return browser{t, ctx}
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	mustSucceed(b.t, chromedp.Do(b.ctx, steps...))
}

func (b browser) open(url string, width, height int64) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(width, height), chromedp.Navigate(url))
}

// evaluate returns the value of a JavaScript expression, as text.
func (b browser) evaluate(expression string) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	mustSucceed(b.t, err)
	return value
}

func (b browser) want(expression, want string) {
	b.t.Helper()
	wantEqual(b.t, expression, b.evaluate(expression), want)
}

// wantNothingBeyond checks that no element reaches past a screen of that width.
func (b browser) wantNothingBeyond(width int) {
	b.t.Helper()
	b.want(fmt.Sprintf(`[...document.querySelectorAll("body *")].filter(e => e.getBoundingClientRect().right > %d).map(e => e.outerHTML).slice(-1)`, width), "")
}

// awaitText waits until a reader can see the text.
func (b browser) awaitText(text string) {
	b.t.Helper()
	testbed.Eventually(b.t, fmt.Sprintf("the page to show %q", text), func() bool {
		return strings.Contains(b.evaluate("document.body.innerText"), text)
	})
}

// picture takes a screenshot, and returns the height of the tallest patch of each colour.
func (b browser) picture(name string) (heights map[color.RGBA]int) {
	t := b.t
	t.Helper()
	content, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
	mustSucceed(t, err)
	if *screenshots != "" {
		mustSucceed(t, os.WriteFile(filepath.Join(*screenshots, name), content, 0o600))
	}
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
	return heights
}
