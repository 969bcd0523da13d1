//go:build integration

package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/testing/testbed"
)

// everyWay posts an Acquire in each way that a page has.
const everyWay = `(api => {
	const body = '{"name": "job"}', json = {"Content-Type": "application/json"}, credentials = "include";
	const send = options => fetch(api, {method: "POST", body, credentials, ...options}).catch(() => {});
	navigator.sendBeacon(api, body);
	const frame = Object.assign(document.createElement("iframe"), {name: "sink"});
	const form = Object.assign(document.createElement("form"), {method: "POST", action: api, enctype: "text/plain", target: "sink"});
	form.append(Object.assign(document.createElement("input"), {name: '{"name": "job", "value": "', value: '"}'}));
	document.body.append(frame, form);
	form.submit();
	send({mode: "no-cors"});
	send({mode: "no-cors", body: new Blob([body])});
	send({headers: json});
	send({headers: {...json, Origin: "", "Sec-Fetch-Site": "none"}, referrerPolicy: "no-referrer"});
})(%q)`

// waysTried is how many requests everyWay makes. A refused preflight stands for its request.
const waysTried = 6

// witness passes a browser's requests to an instance unchanged, and notes the API's answers.
type witness struct {
	port    string
	mutex   sync.Mutex
	answers []witnessed
}

type witnessed struct {
	method string
	basic  bool
	code   int
}

func newWitness(t *testing.T, running *launched) *witness {
	w := &witness{}
	server := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(request *httputil.ProxyRequest) {
			request.SetURL(&url.URL{Scheme: "http", Host: running.httpAddress})
			request.Out.Host = request.In.Host
		},
		ModifyResponse: func(response *http.Response) error {
			request := response.Request
			if strings.HasPrefix(request.URL.Path, leasePath) {
				_, _, basic := request.BasicAuth()
				w.mutex.Lock()
				defer w.mutex.Unlock()
				w.answers = append(w.answers, witnessed{request.Method, basic, response.StatusCode})
			}
			return nil
		},
	})
	t.Cleanup(server.Close)
	_, w.port, _ = net.SplitHostPort(server.Listener.Addr().String())
	return w
}

// wantAllRefused has the open page try every way, and counts the requests that carried a password.
func (w *witness) wantAllRefused(b browser, host string) (withPassword int) {
	t := b.t
	t.Helper()
	b.evaluate(fmt.Sprintf(everyWay, "http://"+host+":"+w.port+leasePath+"Acquire"))
	testbed.Eventually(t, "every request to be answered", func() bool {
		w.mutex.Lock()
		defer w.mutex.Unlock()
		return len(w.answers) >= waysTried
	})
	w.mutex.Lock()
	defer w.mutex.Unlock()
	for _, answer := range w.answers {
		want := map[string]int{http.MethodPost: http.StatusForbidden, http.MethodOptions: http.StatusMethodNotAllowed}[answer.method]
		wantEqual(t, "the answer to "+answer.method, answer.code, want)
		if answer.basic {
			withPassword++
		}
	}
	w.answers = nil
	return withPassword
}

// newVisitor is a browser in which site.example is loopback, as after DNS rebinding, and no other
// name resolves. Its console is not read, since every refusal is reported there.
func newVisitor(t *testing.T) browser {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	ctx, stopChromium := chromedp.NewExecAllocator(ctx, append(chromiumOptions(), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP site.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(stopChromium)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	return browser{t, ctx}
}

func TestNoWebPageCanCallTheAPIInChromium(t *testing.T) {
	t.Parallel()
	b := newVisitor(t)
	other := httptest.NewServer(http.HandlerFunc(func(writer http.ResponseWriter, _ *http.Request) {
		_, _ = writer.Write([]byte("<!doctype html><body>Another site</body>"))
	}))
	defer other.Close()
	operator := newAccount("operator", "*", "read, hold")

	for name, config := range map[string]Config{"open": {}, "insecure": {Insecure: true}, "password": {AuthFile: authFileOf(t, operator)}} {
		t.Log(name)
		config.HTTPAPI = true
		running := launch(t, config)
		w := newWitness(t, running)
		if config.AuthFile != "" {
			b.open("http://anyone:"+operator.credential+"@127.0.0.1:"+w.port+"/", 800, 600)
			b.awaitText("Jobs")
		}

		b.open(strings.Replace(other.URL, "127.0.0.1", "site.example", 1), 800, 600)
		w.wantAllRefused(b, "127.0.0.1")
		// A page on another port of the same host.
		b.open(other.URL, 800, 600)
		withPassword := w.wantAllRefused(b, "127.0.0.1")
		if config.AuthFile != "" && withPassword == 0 {
			t.Error("the browser did not send the password that it remembers, so this proves nothing")
		}
		// Pages with the API's own origin, which need no preflight. The probe has no security policy to stop them.
		for _, host := range []string{"site.example", "127.0.0.1"} {
			b.open("http://"+host+":"+w.port+"/healthz", 800, 600)
			w.wantAllRefused(b, host)
		}

		listed, err := running.dial(t, nil).List(operator.context(t), &leasedv1.ListRequest{})
		mustSucceed(t, err)
		wantEqual(t, "the leases", len(listed.GetStates()), 0)
		// The same request is granted to a program.
		mustSucceed(t, exchange(running.jsonRequest(t.Context(), t, leasePath+"Acquire", `{"name": "job"}`, "Authorization", "Bearer "+operator.credential), nil).err())
	}
}
