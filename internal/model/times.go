package model

import "time"

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// sooner is earlier for times whose zero value means never.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || b.IsZero() {
		return later(a, b)
	}
	return earlier(a, b)
}

// reached reports whether a time, whose zero value means never, has come.
func reached(at, now time.Time) bool { return !at.IsZero() && !now.Before(at) }
