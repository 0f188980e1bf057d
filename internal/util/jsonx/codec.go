// Package jsonx is the mesh's JSON layer: a plain codec for what the mesh
// wrote itself, and a strict parser and decoder for what callers send.
package jsonx

import (
	"bytes"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Marshal encodes v without HTML escaping. Bytes that are not UTF-8 become
// U+FFFD, so that an odd file name in an error cannot make a reply fail. A map's members
// are sorted, so that equal values give equal bytes.
func Marshal(v any) ([]byte, error) {
	return json.Marshal(v, jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
}

// MustMarshal is Marshal for types that always encode.
func MustMarshal(v any) []byte {
	data, err := Marshal(v)
	if err != nil {
		panic(fmt.Sprintf("encode %T: %v", v, err))
	}
	return data
}

// Unmarshal decodes data into v and ignores unknown members.
func Unmarshal(data []byte, v any) error {
	return json.Unmarshal(data, v)
}

// MarshalExactly is Marshal, but refuses text that is not UTF-8 instead of replacing its bad bytes.
func MarshalExactly(v any) ([]byte, error) { return json.Marshal(v) }

// MarshalStably is MustMarshal with the members of maps in order, so that equal values give equal bytes.
func MarshalStably(v any) []byte {
	data, err := json.Marshal(v, jsontext.AllowInvalidUTF8(true), json.Deterministic(true))
	if err != nil {
		panic(fmt.Sprintf("encode %T: %v", v, err))
	}
	return data
}

// AppendString appends text as a JSON string, as Marshal writes it.
func AppendString(to []byte, text string) []byte {
	to, _ = jsontext.AppendQuote(to, text) // Its only error reports bytes that it replaced with U+FFFD.
	return to
}

// AppendValue appends JSON without tabs or line breaks. It re-encodes the value only if it has any. Like MustMarshal,
// it panics if the JSON is invalid.
func AppendValue(to, value []byte) []byte {
	spaced := bytes.IndexByte(value, '\n') >= 0 || bytes.IndexByte(value, '\r') >= 0 || bytes.IndexByte(value, '\t') >= 0
	if spaced || !jsontext.Value(value).IsValid() {
		value = MustMarshal(jsontext.Value(value))
	}
	return append(to, value...)
}
