package program

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"os"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/rs/zerolog"
	"github.com/spf13/pflag"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.opentelemetry.io/otel/sdk/trace"

	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// Version is that of the module, as the Go toolchain has stamped it.
func Version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(unknown)"
}

// Observer lets an operator see into a program.
type Observer struct {
	addr string
	db   atomic.Pointer[store.Store]
}

// Flags defines the flags that fill o.
func (o *Observer) Flags(flags *pflag.FlagSet) {
	flags.StringVar(&o.addr, "admin-addr", "", "host:port for /metrics, /healthz, /readyz and /debug/pprof/, which need no token")
}

// Ready says that the program has begun to serve.
func (o *Observer) Ready(db *store.Store) { o.db.Store(db) }

// Start serves, and exports traces, until stop is called. The program is no longer ready once ctx has ended.
func (o *Observer) Start(ctx context.Context, name string) (stop func(), _ error) {
	flush, err := exportTraces(ctx, name)
	if err != nil || o.addr == "" {
		return flush, err
	}
	listener, err := net.Listen("tcp", o.addr)
	if err != nil {
		flush()
		return nil, fmt.Errorf("--admin-addr: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.Handler())
	mux.HandleFunc("GET /debug/pprof/", pprof.Index)
	mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := o.check(ctx, r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: time.Minute}
	zerolog.Ctx(ctx).Info().Str("admin", listener.Addr().String()).Msg("serving metrics")
	served := wait.Go(ctx, func(context.Context) { _ = server.Serve(listener) })
	return func() {
		server.Close()
		served()
		flush()
	}, nil
}

func (o *Observer) check(program, request context.Context) error {
	switch db := o.db.Load(); {
	case program.Err() != nil:
		return errors.New("stopping")
	case db == nil:
		return errors.New("starting")
	default:
		return db.Ping(request)
	}
}

// exportTraces goes by OpenTelemetry's own variables, and does nothing unless they name a collector.
func exportTraces(ctx context.Context, name string) (flush func(), _ error) {
	if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT")+os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") == "" {
		return func() {}, nil
	}
	exporter, err := otlptracehttp.New(ctx)
	if err != nil {
		return nil, fmt.Errorf("export traces: %w", err)
	}
	named := resource.WithAttributes(attribute.String("service.name", "agentmesh-"+name), attribute.String("service.version", Version()))
	service, err := resource.New(ctx, named, resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("export traces: %w", err)
	}
	provider := trace.NewTracerProvider(trace.WithBatcher(exporter), trace.WithResource(service))
	otel.SetTracerProvider(provider)
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { zerolog.Ctx(ctx).Warn().Err(err).Msg("could not export traces") }))
	return func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		defer cancel()
		_ = provider.Shutdown(ctx) // The error handler has been told.
	}, nil
}
