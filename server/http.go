package server

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	leasedv1 "github.com/leasedhq/leased/gen/leased/v1"
	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/service/statuspage"
)

func (i *instance) newHTTPServer() (*http.Server, error) {
	guarded := http.NewServeMux()
	guarded.Handle("/", statuspage.New(pageSource{i.service}))
	if i.config.MetricsHandler != nil {
		guarded.Handle("GET /metrics", i.jobs.after(i.config.MetricsHandler))
	}

	// Only the probes are open. Whatever else is asked for, known or not, passes a guard first.
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", answerOK)
	routes.Handle("GET /readyz", i.readiness)
	routes.Handle("/", i.guard(guarded))
	if err := i.routeAPI(routes, guarded); err != nil {
		return nil, err
	}
	server := &http.Server{
		Handler:        routes,
		ReadTimeout:    uploadTimeout,
		WriteTimeout:   30 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: maxHeaderBytes,
		// Mostly failed handshakes, which any port scan or TCP probe causes.
		ErrorLog: slog.NewLogLogger(i.config.Logger.Handler(), slog.LevelDebug),
	}
	closeSilentAtShutdown(server)
	return server, nil
}

// guard lets only identified callers through, and attaches them to the request.
func (i *instance) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		if !i.answersTo(request.Host) {
			http.Error(writer, otherHostRefusal, http.StatusForbidden)
			return
		}
		credential := bearer(request.Header.Get("Authorization"))
		if _, password, basic := request.BasicAuth(); basic {
			credential = password
		}
		caller, err := i.gate.Identify(request.RemoteAddr, credential, request.TLS)
		if err != nil {
			// A browser always asks once without a credential, which is not worth a warning.
			if credential != "" {
				i.observer.stranger(request.Context(), "HTTP", request.RemoteAddr, err)
			}
			message := err.Error()
			if i.config.AuthFile != "" {
				writer.Header().Set("WWW-Authenticate", `Basic realm="leased", charset="UTF-8"`)
				message += "\nIn a browser, give the credential as the password, with any user name."
			}
			http.Error(writer, message, http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(writer, request.WithContext(access.NewContext(request.Context(), caller)))
	})
}

const otherHostRefusal = "without authentication this listener answers only to localhost or an IP address; " +
	"to serve it under another name, start leased with --auth-file or --insecure"

// answersTo vets a Host header. With no authentication, loopback is the only defence, and any
// web site can reach it through a visitor's browser by pointing its own name at 127.0.0.1.
// Such a request still carries that name.
func (i *instance) answersTo(host string) bool {
	return i.config.authenticates() || i.config.Insecure || isLocal(host, i.config.HTTPListen)
}

// isLocal reports whether a Host header holds a name that no stranger's DNS controls.
func isLocal(host, listenAddress string) bool {
	name := strings.ToLower((&url.URL{Host: host}).Hostname())
	listenName, _, _ := net.SplitHostPort(listenAddress)
	return name == "localhost" || net.ParseIP(name) != nil || strings.EqualFold(name, listenName)
}

// pageSource gives the status page the service's reads, behind the same check as over gRPC.
type pageSource struct{ service *service }

func (p pageSource) List(ctx context.Context, request *leasedv1.ListRequest) (*leasedv1.ListResponse, error) {
	if err := authorize(ctx, leasedv1.LeaseService_List_FullMethodName, request); err != nil {
		return nil, err
	}
	return p.service.List(ctx, request)
}

func (p pageSource) ListJobs(ctx context.Context, request *leasedv1.ListJobsRequest) (*leasedv1.ListJobsResponse, error) {
	if err := authorize(ctx, leasedv1.LeaseService_ListJobs_FullMethodName, request); err != nil {
		return nil, err
	}
	return p.service.ListJobs(ctx, request)
}

func (p pageSource) Get(ctx context.Context, request *leasedv1.GetRequest) (*leasedv1.GetResponse, error) {
	if err := authorize(ctx, leasedv1.LeaseService_Get_FullMethodName, request); err != nil {
		return nil, err
	}
	return p.service.Get(ctx, request)
}

func (p pageSource) History(ctx context.Context, request *leasedv1.HistoryRequest) (*leasedv1.HistoryResponse, error) {
	if err := authorize(ctx, leasedv1.LeaseService_History_FullMethodName, request); err != nil {
		return nil, err
	}
	return p.service.History(ctx, request)
}
