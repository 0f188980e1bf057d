// Package embedded runs a NATS server inside this process, and looks after its files.
package embedded

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/natsx/natsconf"
)

const startTimeout = 2 * time.Minute // Recovering a large store takes a while.

// Server is a running NATS server.
type Server struct {
	*server.Server
	// suspect is set whenever the server logs an error.
	suspect *atomic.Bool
}

// Start returns a server that accepts connections.
func Start(config natsconf.Config, log zerolog.Logger) (*Server, error) {
	options, err := parse(config)
	if err != nil {
		return nil, err
	}
	return start(options, log)
}

func parse(config natsconf.Config) (*server.Options, error) {
	text, err := config.Render()
	if err != nil {
		return nil, err
	}
	options := &server.Options{NoSigs: true}
	if err := options.ProcessConfigString(text); err != nil {
		return nil, fmt.Errorf("configure NATS: %w", err)
	}
	return options, nil
}

func start(options *server.Options, log zerolog.Logger) (*Server, error) {
	nats, err := server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("configure NATS: %w", err)
	}
	s, fatal := &Server{nats, new(atomic.Bool)}, make(chan error, 1)
	nats.SetLogger(logger{log, fatal, s.suspect}, false, false)
	nats.Start()

	if err := s.awaitReady(fatal); err != nil {
		s.Close()
		return nil, fmt.Errorf("start NATS: %w", err)
	}
	return s, nil
}

func (s *Server) awaitReady(fatal <-chan error) error {
	deadline := time.Now().Add(startTimeout)
	for time.Now().Before(deadline) {
		select {
		case err := <-fatal:
			return err
		default:
		}
		if s.ReadyForConnections(100 * time.Millisecond) {
			return nil
		}
	}
	return errors.New("it did not get ready in time")
}

// URL returns the server's address with a user's credentials in it.
func (s *Server) URL(user, password string) string { return clientURL(s.Addr(), user, password) }

func clientURL(addr net.Addr, user, password string) string {
	return (&url.URL{Scheme: "nats", User: url.UserPassword(user, password), Host: addr.String()}).String()
}

// Close stops the server and waits for it.
func (s *Server) Close() {
	s.Shutdown()
	s.WaitForShutdown()
}

// logger passes on the server's problems, and keeps a fatal one from ending the process.
type logger struct {
	log     zerolog.Logger
	fatal   chan<- error
	suspect *atomic.Bool
}

func (l logger) Noticef(format string, args ...any) { l.log.Debug().Msgf(format, args...) }
func (l logger) Warnf(format string, args ...any)   { l.log.Debug().Msgf(format, args...) }
func (logger) Debugf(string, ...any)                {}
func (logger) Tracef(string, ...any)                {}

func (l logger) Errorf(format string, args ...any) {
	l.log.Warn().Msgf("NATS: "+format, args...)
	l.suspect.Store(true)
}

func (l logger) Fatalf(format string, args ...any) {
	fatal := fatalError{message: fmt.Sprintf(format, args...)}
	for _, arg := range args {
		if cause, isError := arg.(error); isError {
			fatal.cause = cause
		}
	}
	select {
	case l.fatal <- fatal:
	default:
		l.Errorf(format, args...)
	}
}

// fatalError is the server's message, together with the error that it quotes, such as that of a port that is taken.
type fatalError struct {
	message string
	cause   error
}

func (e fatalError) Error() string { return e.message }
func (e fatalError) Unwrap() error { return e.cause }
