package dev

import (
	"errors"
	"fmt"
	"net"
	"strconv"
)

// Port is a port to listen on.
type Port struct {
	// Number 0 picks a port: that of the last run if it is free, so that clients can reconnect.
	Number int
	// Required makes it an error if Number is taken, instead of a reason to pick another.
	Required bool
}

func loopback(port int) string { return net.JoinHostPort("127.0.0.1", strconv.Itoa(port)) }

// listen opens the wanted port or, if that is allowed, the last run's or any other.
// It goes on to the next of these only if open could not listen, and returns any other error at once.
func listen[T any](wanted Port, last int, flag string, open func(port int) (T, error)) (T, error) {
	if wanted.Number != 0 {
		opened, err := open(wanted.Number)
		if !couldNotListen(err) {
			return opened, err
		}
		if wanted.Required {
			return opened, fmt.Errorf("%w; choose another port with %s, or 0 for any", err, flag)
		}
	}
	if last != 0 && last != wanted.Number {
		if opened, err := open(last); !couldNotListen(err) {
			return opened, err
		}
	}
	return open(0)
}

func couldNotListen(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "listen"
}
