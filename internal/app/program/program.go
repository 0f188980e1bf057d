// Package program has what the four programs share: flags with their
// environment variables, logging, signals, and the connection to the mesh.
package program

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rs/zerolog"
	"github.com/spf13/pflag"
	"golang.org/x/sync/errgroup"
	"golang.org/x/term"

	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/store"
)

// Variable returns the name of the environment variable behind a flag.
func Variable(words ...string) string {
	return "AGENTMESH_" + strings.ToUpper(strings.ReplaceAll(strings.Join(words, "_"), "-", "_"))
}

// ApplyVariables gives each flag that was not set the value of its variable, if that is not empty.
func ApplyVariables(flags *pflag.FlagSet, scope ...string) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := Variable(append(scope, flag.Name)...)
		if flag.Name == "version" { // AGENTMESH_VERSION is a likely name for an image's tag.
			return
		}
		// Trimming drops the carriage return that an environment file from Windows leaves.
		if value := strings.TrimSpace(os.Getenv(name)); value != "" && !flag.Changed && flags.Set(flag.Name, value) != nil {
			err = errors.Join(err, fmt.Errorf("%s is not a valid %s", name, flag.Value.Type()))
		}
	})
	return err
}

// DefaultDataDir is where dev and a worker keep their state, and where the CLI looks for dev.
func DefaultDataDir() string {
	if base := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(base) {
		return filepath.Join(base, "agentmesh")
	}
	if home, err := os.UserHomeDir(); err == nil {
		return filepath.Join(home, ".local", "state", "agentmesh")
	}
	return ".agentmesh"
}

// IsTerminal reports whether a person is reading w.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// WithLogger returns ctx with a logger that writes to w: text on a terminal, JSON lines elsewhere.
func WithLogger(ctx context.Context, w io.Writer, level string) (context.Context, error) {
	threshold, err := zerolog.ParseLevel(level)
	if err != nil {
		return nil, errors.New("the log level must be debug, info, warn or error")
	}
	if IsTerminal(w) {
		w = zerolog.ConsoleWriter{Out: w, TimeFormat: time.TimeOnly}
	}
	return zerolog.New(w).Level(threshold).With().Timestamp().Logger().WithContext(ctx), nil
}

// Interruptible returns a context that ends at the first SIGINT or SIGTERM. A second one kills the process.
func Interruptible() context.Context {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx
}

// Role serves until ctx ends, and calls ready once it does.
type Role func(ctx context.Context, db *store.Store, ready func()) error

// Main is the whole of a program that plays one role. define adds that role's flags.
func Main(name, summary string, define func(*pflag.FlagSet) Role) {
	flags := pflag.NewFlagSet(name, pflag.ContinueOnError)
	flags.SortFlags = false
	flags.Usage = func() {
		fmt.Printf("%s\n\nUsage: %s [flags]\n\n%s\nEach flag has a variable: --nats-url is %s.\n",
			summary, name, flags.FlagUsages(), Variable("nats-url"))
	}
	var connection Connection
	connection.Flags(flags)
	role := define(flags)
	level := LogLevelFlag(flags)
	var observer Observer
	observer.Flags(flags)
	version := flags.Bool("version", false, "print the version")

	err := flags.Parse(os.Args[1:])
	if errors.Is(err, pflag.ErrHelp) {
		return
	}
	if *version {
		fmt.Println(name, Version())
		return
	}
	if err == nil && flags.NArg() > 0 {
		err = errors.New("it takes flags only")
	}
	if err = errors.Join(err, ApplyVariables(flags)); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v; see %[1]s --help\n", name, err)
		os.Exit(2)
	}
	if err := serve(name, *level, connection, &observer, role); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
}

func serve(name, level string, connection Connection, observer *Observer, role Role) error {
	paceCollector()
	ctx, err := WithLogger(Interruptible(), os.Stderr, level)
	if err != nil {
		return err
	}
	stop, err := observer.Start(ctx, name)
	if err != nil {
		return err
	}
	defer stop()
	var db *store.Store
	var disconnect func()
	err = jsio.Await(ctx, func() (err error) {
		db, disconnect, err = connection.Open(ctx, name)
		return err
	})
	if err == nil {
		defer disconnect()
		err = role(ctx, db, func() {
			observer.Ready(db)
			zerolog.Ctx(ctx).Info().Msg(name + " is ready")
		})
	}
	return UnlessStopped(ctx, err)
}

// UnlessStopped drops the error of a program that was told to stop, perhaps while starting.
func UnlessStopped(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		return err
	}
	return nil
}

// Together returns a role that runs several until one fails or its context ends, and is ready once each is.
func Together(roles ...Role) Role {
	return func(ctx context.Context, db *store.Store, ready func()) error {
		group, ctx := errgroup.WithContext(ctx)
		var started atomic.Int64
		for _, role := range roles {
			group.Go(func() error {
				return role(ctx, db, func() {
					if started.Add(1) == int64(len(roles)) {
						ready()
					}
				})
			})
		}
		return group.Wait()
	}
}
