// Package statuspage shows leases and their past tenures as HTML.
//
// It only reads, and only through its Source, so a visitor sees what the API
// would show them. The pages run no script, and tell the browser to run none.
package statuspage

import (
	"bytes"
	"context"
	"embed"
	"html/template"
	"net/http"
	"net/url"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// readTimeout turns an unreachable MongoDB into a message while the visitor still waits.
	readTimeout    = 10 * time.Second
	securityPolicy = "default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

//go:embed assets
var assets embed.FS

// Source answers as the API would answer the context's caller.
type Source interface {
	List(context.Context, *leasedv1.ListRequest) (*leasedv1.ListResponse, error)
	Get(context.Context, *leasedv1.GetRequest) (*leasedv1.GetResponse, error)
	History(context.Context, *leasedv1.HistoryRequest) (*leasedv1.HistoryResponse, error)
}

type site struct {
	source    Source
	templates *template.Template
}

// New returns the handler of "/", "/lease" and their style sheet. Its links are
// relative, so a proxy may serve it under a path.
func New(source Source) http.Handler {
	functions := template.FuncMap{"leaseLink": leaseLink, "span": span, "clock": clock}
	s := site{source: source, templates: template.Must(template.New("").Funcs(functions).ParseFS(assets, "assets/*.html"))}
	routes := http.NewServeMux()
	routes.Handle("GET /{$}", s.page("list.html", s.list))
	routes.Handle("GET /lease", s.page("lease.html", s.lease))
	routes.HandleFunc("GET /style.css", func(writer http.ResponseWriter, request *http.Request) {
		http.ServeFileFS(writer, request, assets, "assets/style.css")
	})
	return routes
}

// frame is what every page shows around its content.
type frame struct {
	Title, Principal string
	Now              time.Time
	Refreshing       bool
	// RefreshLink is this page with refreshing turned the other way.
	RefreshLink string
	Content     any
}

// loader fetches the content of a page.
type loader func(ctx context.Context, query url.Values, now time.Time) (content any, err error)

func (s site) page(name string, load loader) http.HandlerFunc {
	return func(writer http.ResponseWriter, request *http.Request) {
		ctx, cancel := context.WithTimeout(request.Context(), readTimeout)
		defer cancel()
		query := request.URL.Query()
		shown := frame{Title: query.Get("name"), Principal: access.FromContext(ctx).Principal, Now: time.Now(), Refreshing: query.Get("refresh") != ""}
		shown.RefreshLink = linkWith(query, "refresh", "on")
		if shown.Refreshing {
			shown.RefreshLink = linkWith(query, "refresh", "")
		}

		content, err := load(ctx, query, shown.Now)
		if err != nil {
			code, message := explain(err)
			shown.Title, shown.Content = http.StatusText(code), message
			s.render(writer, code, "error.html", shown)
			return
		}
		shown.Content = content
		s.render(writer, http.StatusOK, name, shown)
	}
}

func (s site) render(writer http.ResponseWriter, code int, name string, shown frame) {
	var page bytes.Buffer
	if err := s.templates.ExecuteTemplate(&page, name, shown); err != nil {
		http.Error(writer, "the page could not be drawn: "+err.Error(), http.StatusInternalServerError)
		return
	}
	header := writer.Header()
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Content-Security-Policy", securityPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")
	writer.WriteHeader(code)
	_, _ = page.WriteTo(writer)
}

// explain shows only the API's own errors, whose text is meant for callers.
func explain(err error) (code int, message string) {
	refusal := wire.FromError(err)
	if refusal == nil {
		return http.StatusServiceUnavailable, "MongoDB did not answer. Try again."
	}
	switch refusal.Reason {
	case wire.FieldInvalid, wire.CursorInvalid:
		return http.StatusBadRequest, refusal.Message
	case wire.NotAllowed, wire.Unauthenticated:
		return http.StatusForbidden, refusal.Message
	default:
		return http.StatusServiceUnavailable, refusal.Message
	}
}

// paging holds the links to other pages of the same view. Each is empty where there is none.
type paging struct {
	First, Next string
}

func pagingOf(query url.Values, nextToken string) paging {
	var links paging
	if query.Get("page") != "" {
		links.First = linkWith(query, "page", "")
	}
	if nextToken != "" {
		links.Next = linkWith(query, "page", nextToken)
	}
	return links
}

// linkWith is the current page with one parameter changed, or dropped if value is empty.
func linkWith(query url.Values, key, value string) string {
	changed := url.Values{key: {value}}
	if value == "" {
		changed.Del(key)
	}
	for other, values := range query {
		if other != key {
			changed[other] = values
		}
	}
	return "?" + changed.Encode()
}

// leaseLink puts the name in the query, because a browser would tidy "a/../b" in a path.
func leaseLink(name string) string { return "lease?" + url.Values{"name": {name}}.Encode() }
