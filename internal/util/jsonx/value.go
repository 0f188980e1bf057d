package jsonx

import (
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// Kind is a JSON type. The zero Kind marks an absent value.
type Kind string

// The JSON types, spelled as error messages use them.
const (
	Null   Kind = "null"
	Bool   Kind = "a boolean"
	Number Kind = "a number"
	String Kind = "a string"
	Array  Kind = "an array"
	Object Kind = "an object"
)

// Value is a parsed JSON value. Unlike a struct it keeps the difference
// between absent, empty and null, which digests depend on. Its methods never
// change their receiver.
type Value struct {
	Kind Kind
	// Text is a string's content, or the literal of a number, boolean or null.
	Text    string
	Items   []Value
	Members []Member
}

// Member is one name and value of an object.
type Member struct {
	Name  string
	Value Value
}

// NewString returns s as a JSON string.
func NewString(s string) Value { return Value{Kind: String, Text: s} }

// NewObject returns an empty JSON object.
func NewObject() Value { return Value{Kind: Object} }

// Present reports whether v is a value at all.
func (v Value) Present() bool { return v.Kind != "" }

// Get returns the named member, or an absent value.
func (v Value) Get(name string) Value {
	for _, m := range v.Members {
		if m.Name == name {
			return m.Value
		}
	}
	return Value{}
}

// Without returns the object without the named members.
func (v Value) Without(names ...string) Value {
	v.Members = slices.DeleteFunc(slices.Clone(v.Members), func(m Member) bool {
		return slices.Contains(names, m.Name)
	})
	return v
}

// With returns the object with one member set, or removed if member is absent.
func (v Value) With(name string, member Value) Value {
	v = v.Without(name)
	if member.Present() {
		v.Members = append(v.Members, Member{name, member})
	}
	return v
}

// JSON encodes v compactly, with members in their original order.
func (v Value) JSON() []byte { return v.appendTo(nil) }

// Canonical encodes v in the form of RFC 8785.
func (v Value) Canonical() []byte {
	text := jsontext.Value(v.JSON())
	if err := text.Canonicalize(); err != nil {
		panic("canonicalize a parsed value: " + err.Error())
	}
	return text
}

func (v Value) appendTo(out []byte) []byte {
	switch v.Kind {
	case String:
		return AppendString(out, v.Text)
	case Array:
		out = append(out, '[')
		for i, item := range v.Items {
			if i > 0 {
				out = append(out, ',')
			}
			out = item.appendTo(out)
		}
		return append(out, ']')
	case Object:
		out = append(out, '{')
		for i, m := range v.Members {
			if i > 0 {
				out = append(out, ',')
			}
			out = m.Value.appendTo(append(AppendString(out, m.Name), ':'))
		}
		return append(out, '}')
	default:
		return append(out, v.Text...)
	}
}
