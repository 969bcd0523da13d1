package server

import (
	"log/slog"
	"net/http"
	"time"
)

func (i *instance) newHTTPServer() *http.Server {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", answerOK)
	routes.Handle("GET /readyz", i.readiness)
	if i.config.MetricsHandler != nil {
		routes.Handle("GET /metrics", i.config.MetricsHandler)
	}
	return &http.Server{
		Handler:        routes,
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   30 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: maxHeaderBytes,
		// Mostly failed handshakes, which any port scan or TCP probe causes.
		ErrorLog: slog.NewLogLogger(i.config.Logger.Handler(), slog.LevelDebug),
	}
}
