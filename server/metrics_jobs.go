package server

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/metric"

	"github.com/leasedhq/leased/internal/service/access"
	"github.com/leasedhq/leased/internal/store"
)

const (
	// maxJobSeries bounds the jobs that one scrape names. Callers choose the names.
	maxJobSeries = 1000
	// jobsFreshFor lets a scrape's two readers, and scrapers that come together, share one read.
	jobsFreshFor = time.Second
	// jobsTimeout leaves most of Prometheus's default 10 s for the rest of a scrape.
	jobsTimeout = 4 * time.Second
)

// jobHealth is what the metrics say of one job.
type jobHealth struct {
	name    string
	overdue bool
	// lastSuccess is zero if there has been none.
	lastSuccess time.Time
}

// jobMetrics reads the jobs when a scrape asks for them. If they cannot be read their
// series are left out, because a zero would say that all is well.
type jobMetrics struct {
	service *service

	mutex  sync.Mutex
	readAt time.Time
	// jobs has the overdue ones first. It is replaced, never altered.
	jobs  []jobHealth
	known bool
}

func (m *jobMetrics) current(ctx context.Context) (jobs []jobHealth, known bool) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if time.Since(m.readAt) > jobsFreshFor {
		m.jobs, m.known = m.read(ctx)
		m.readAt = time.Now()
	}
	return m.jobs, m.known
}

func (m *jobMetrics) read(ctx context.Context) (jobs []jobHealth, known bool) {
	if !m.service.ready() {
		return nil, false
	}
	if !m.service.keepsJobs() {
		return nil, true
	}
	// Others share the result, so it must not depend on this scraper staying.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), jobsTimeout)
	defer cancel()
	now := time.Now()
	at, err := m.service.store.Now(ctx)
	if err != nil {
		_ = m.service.telemetry.StoreFailed(err)
		return nil, false
	}
	var overdue, healthy []jobHealth
	for state, err := range m.service.store.Leases(ctx, at, store.Scan{JobsOnly: true}) {
		if err != nil {
			_ = m.service.telemetry.StoreFailed(err)
			return nil, false
		}
		job := jobHealth{name: state.Name, overdue: state.Schedule.Overdue(now)}
		if success := state.Schedule.LastSuccess; success != nil {
			job.lastSuccess = success.CompletedAt
		}
		if job.overdue {
			overdue = append(overdue, job)
		} else {
			healthy = append(healthy, job)
		}
	}
	return slices.Concat(overdue, healthy), true
}

// publish reports the count of overdue jobs, which names nothing and so is for everyone.
func (m *jobMetrics) publish(meter metric.Meter) error {
	_, err := meter.Int64ObservableGauge("leased.jobs.overdue", metric.WithUnit("{job}"),
		metric.WithDescription("Scheduled jobs that have missed a run."),
		metric.WithInt64Callback(func(ctx context.Context, observer metric.Int64Observer) error {
			jobs, known := m.current(ctx)
			var count int64
			for _, job := range jobs {
				if job.overdue {
					count++
				}
			}
			if known {
				observer.Observe(count)
			}
			return nil
		}))
	return err
}

// after adds to a /metrics page the series of the jobs that its scraper may read. They
// cannot be instruments, since OpenTelemetry collects without knowing for whom.
func (m *jobMetrics) after(page http.Handler) http.Handler {
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		jobs, _ := m.current(request.Context())
		caller := access.FromContext(request.Context())
		jobs = slices.DeleteFunc(slices.Clone(jobs), func(job jobHealth) bool { return !caller.May(access.Read, job.name) })
		if len(jobs) == 0 {
			page.ServeHTTP(writer, request)
			return
		}
		// Only the plain text format can be written in two parts.
		plain := request.Clone(request.Context())
		plain.Header.Del("Accept")
		plain.Header.Del("Accept-Encoding")
		page.ServeHTTP(writer, plain)
		promhttp.HandlerFor(jobSeries(jobs), promhttp.HandlerOpts{}).ServeHTTP(writer, plain)
	})
}

func jobSeries(jobs []jobHealth) prometheus.Gatherer {
	overdue := prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "leased_job_overdue", Help: "1 while the job has missed a run.",
	}, []string{"lease"})
	success := prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "leased_job_last_success_timestamp_seconds", Help: "When the job last completed a slot, as Unix time.",
	}, []string{"lease"})
	omitted := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "leased_jobs_omitted", Help: "Jobs that the scraper may read, but that are past the cap on series.",
	})
	shown := min(len(jobs), maxJobSeries)
	omitted.Set(float64(len(jobs) - shown))
	for _, job := range jobs[:shown] {
		series := overdue.WithLabelValues(job.name)
		if job.overdue {
			series.Set(1)
		}
		if !job.lastSuccess.IsZero() {
			success.WithLabelValues(job.name).Set(float64(job.lastSuccess.Unix()))
		}
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(overdue, success, omitted)
	return registry
}
