// Package embedded runs a NATS server inside this process.
package embedded

import (
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/rs/zerolog"

	"github.com/agentmesh/agentmesh/internal/natsconf"
)

const startTimeout = 2 * time.Minute // Recovering a large store takes a while.

// Server is a running NATS server.
type Server struct{ *server.Server }

// Start returns a server that accepts connections.
func Start(config natsconf.Config, log zerolog.Logger) (*Server, error) {
	text, err := config.Render()
	if err != nil {
		return nil, err
	}
	options := &server.Options{NoSigs: true}
	if err := options.ProcessConfigString(text); err != nil {
		return nil, fmt.Errorf("configure NATS: %w", err)
	}
	nats, err := server.NewServer(options)
	if err != nil {
		return nil, fmt.Errorf("configure NATS: %w", err)
	}
	fatal := make(chan error, 1)
	nats.SetLogger(logger{log, fatal}, false, false)
	nats.Start()

	s := &Server{nats}
	for giveUp := time.Now().Add(startTimeout); err == nil; {
		select {
		case err = <-fatal:
		default:
			if nats.ReadyForConnections(100 * time.Millisecond) {
				return s, nil
			}
			if time.Now().After(giveUp) {
				err = errors.New("it did not get ready in time")
			}
		}
	}
	s.Close()
	return nil, fmt.Errorf("start NATS: %w", err)
}

// URL returns the server's address with a user's credentials in it.
func (s *Server) URL(user, password string) string {
	return (&url.URL{Scheme: "nats", User: url.UserPassword(user, password), Host: s.Addr().String()}).String()
}

// Close stops the server and waits for it.
func (s *Server) Close() {
	s.Shutdown()
	s.WaitForShutdown()
}

// logger passes on the server's problems, and keeps a fatal one from ending the process.
type logger struct {
	log   zerolog.Logger
	fatal chan<- error
}

func (l logger) Noticef(format string, args ...any) { l.log.Debug().Msgf(format, args...) }
func (l logger) Warnf(format string, args ...any)   { l.log.Debug().Msgf(format, args...) }
func (l logger) Errorf(format string, args ...any)  { l.log.Warn().Msgf("NATS: "+format, args...) }
func (logger) Debugf(string, ...any)                {}
func (logger) Tracef(string, ...any)                {}

func (l logger) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Errorf(format, args...):
	default:
		l.Errorf(format, args...)
	}
}
