// Package statuspage shows leases, scheduled jobs and their history as HTML.
//
// It only reads, and only through its Source, so a visitor sees what the API
// would show them. Every page is drawn here and is complete without a script. The
// one script that the browser may run, assets/live.js, fetches the page again
// and applies what has changed.
package statuspage

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"html/template"
	"net/http"
	"net/url"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/version"
	"github.com/leasedhq/leased/internal/wire"
)

const (
	// readTimeout turns an unreachable MongoDB into a message while the visitor still waits.
	readTimeout    = 10 * time.Second
	securityPolicy = "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self'; img-src data:; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

//go:embed assets
var assets embed.FS

// Source answers as the API would answer the context's caller.
type Source interface {
	List(context.Context, *leasedv1.ListRequest) (*leasedv1.ListResponse, error)
	ListJobs(context.Context, *leasedv1.ListJobsRequest) (*leasedv1.ListJobsResponse, error)
	Get(context.Context, *leasedv1.GetRequest) (*leasedv1.GetResponse, error)
	History(context.Context, *leasedv1.HistoryRequest) (*leasedv1.HistoryResponse, error)
}

type site struct {
	source    Source
	templates *template.Template
}

// New returns the handler of "/", "/jobs", "/lease" and their assets. Its links are
// relative, so a proxy may serve it under a path.
func New(source Source) http.Handler {
	functions := template.FuncMap{"leaseLink": leaseLink, "visible": visible, "span": span, "clock": clock, "version": version.Current().String}
	s := site{source: source, templates: template.Must(template.New("").Funcs(functions).ParseFS(assets, "assets/*.html"))}
	routes := http.NewServeMux()
	routes.Handle("GET /{$}", s.page("Leases", s.list))
	routes.Handle("GET /jobs", s.page("Jobs", s.jobs))
	routes.Handle("GET /lease", s.page("", s.lease))
	for _, name := range []string{"style.css", "live.js"} {
		routes.HandleFunc("GET /"+name, func(writer http.ResponseWriter, request *http.Request) {
			http.ServeFileFS(writer, request, assets, "assets/"+name)
		})
	}
	return routes
}

// frame is what every page shows around its content.
type frame struct {
	// Section is the tab that the page belongs to, if any.
	Section          string
	Title, Principal string
	Now              time.Time
	// Problem is why there is no content.
	Problem *problem
	Content any
}

// view is a page's content and how to send it.
type view struct {
	code     int
	template string
	content  any
}

// loader fetches the content of a page.
type loader func(ctx context.Context, query url.Values, now time.Time) (view, error)

func (s site) page(section string, load loader) http.HandlerFunc {
	return func(writer http.ResponseWriter, request *http.Request) {
		ctx, cancel := context.WithTimeout(request.Context(), readTimeout)
		defer cancel()
		query := request.URL.Query()
		shown := frame{Section: section, Title: cmp.Or(section, query.Get("name")), Principal: access.FromContext(ctx).Principal, Now: time.Now()}
		loaded, err := load(ctx, query, shown.Now)
		if err != nil {
			shown.Problem = explain(err)
			s.render(writer, shown.Problem.Code, "error.html", shown)
			return
		}
		shown.Content = loaded.content
		s.render(writer, loaded.code, loaded.template, shown)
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

// problem is why a page cannot be shown.
type problem struct {
	Code    int
	Message string
	// Outage says that holders may be affected too.
	Outage bool
}

// explain shows only the API's own errors, whose text is meant for callers.
func explain(err error) *problem {
	refusal := wire.FromError(err)
	if refusal == nil {
		return &problem{Code: http.StatusServiceUnavailable, Message: "MongoDB did not answer", Outage: true}
	}
	switch refusal.Reason {
	case wire.FieldInvalid, wire.CursorInvalid:
		return &problem{Code: http.StatusBadRequest, Message: refusal.Message}
	case wire.NotAllowed, wire.Unauthenticated:
		return &problem{Code: http.StatusForbidden, Message: refusal.Message}
	default:
		return &problem{Code: http.StatusServiceUnavailable, Message: refusal.Message, Outage: refusal.Reason == wire.StoreUnavailable}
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
