package main

import (
	"strconv"
	"strings"
	"time"
)

// An event is text: a mark, its number, the time when it was made, and padding. A viewer
// finds it by the mark, so that no system pays for its viewers' parsing of JSON.
const (
	eventBytes = 200
	eventMark  = '~'
	// The number is written after a 1, which gives it a fixed width.
	numberBase  = 10_000_000
	numberBytes = 8
	stampBytes  = numberBytes + 19
)

var padding = strings.Repeat("x", eventBytes-1-stampBytes)

func newEvent(n int) []byte {
	event := strconv.AppendInt(append(make([]byte, 0, eventBytes), eventMark), int64(numberBase+n), 10)
	return append(strconv.AppendInt(event, time.Now().UnixNano(), 10), padding...)
}

// parseStamp reads what follows a mark.
func parseStamp(stamp []byte) (n int, made time.Time) {
	n, _ = strconv.Atoi(string(stamp[:numberBytes]))
	nanos, _ := strconv.ParseInt(string(stamp[numberBytes:stampBytes]), 10, 64)
	return n - numberBase, time.Unix(0, nanos)
}

// eventArray returns count events from a number on, as a JSON array.
func eventArray(from, count int) []byte {
	array := []byte{'['}
	for n := range count {
		array = append(append(append(array, '"'), newEvent(from+n)...), '"', ',')
	}
	array[len(array)-1] = ']'
	return array
}
