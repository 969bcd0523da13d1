package httpapi

import (
	"net/http"

	"github.com/leasedhq/leased/internal/wire"
)

// CheckNotBrowser refuses a request that a web page made.
//
// A browser adds Origin to every POST, and no page can remove it. Its value is not looked at:
// after DNS rebinding, a stranger's page has the same origin as the API. Sec-Fetch-Mode is no
// sign of a browser, as Node.js sends it too.
func CheckNotBrowser(request *http.Request) error {
	for _, name := range []string{"Origin", "Sec-Fetch-Site", "Sec-Fetch-Dest"} {
		if len(request.Header.Values(name)) > 0 {
			return wire.Errorf(wire.NotAllowed, "web pages may not call this API, and the header %s marks this request as a browser's", name)
		}
	}
	return nil
}
