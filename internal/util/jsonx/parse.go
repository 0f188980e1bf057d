package jsonx

import (
	"bytes"
	"errors"
	"io"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// Limits on any document, which bound the parser's stack and memory.
const (
	maxDepth  = 64
	maxValues = 1 << 17
)

const whiteSpace = " \t\r\n"

// TrimSpace removes a UTF-8 byte-order mark and surrounding JSON white space.
func TrimSpace(data []byte) []byte {
	return bytes.TrimLeft(trimEnds(data), whiteSpace)
}

// trimEnds keeps leading white space, so that an error's line number is the file's.
func trimEnds(data []byte) []byte {
	return bytes.TrimRight(bytes.TrimPrefix(data, []byte("\xef\xbb\xbf")), whiteSpace)
}

// Parse reads one JSON value. It accepts a byte-order mark, and refuses what
// has no canonical form: duplicate members, invalid UTF-8, lone surrogates and
// numbers beyond a double. Its errors are of type *Violation.
func Parse(data []byte) (Value, error) {
	if bytes.HasPrefix(data, []byte{0xff, 0xfe}) || bytes.HasPrefix(data, []byte{0xfe, 0xff}) {
		return Value{}, Violate("", "is encoded as UTF-16; save it as UTF-8")
	}
	data = trimEnds(data)
	if len(data) == 0 {
		return Value{}, Violate("", "is empty; send a JSON object")
	}
	p := parser{data: data, tokens: jsontext.NewDecoder(bytes.NewBuffer(data))}
	value, violation := p.value(0)
	if violation != nil {
		return Value{}, violation
	}
	if end := p.tokens.InputOffset(); end < int64(len(data)) {
		return Value{}, Violate("", "has text after its JSON value, which ends at byte %d", end)
	}
	return value, nil
}

type parser struct {
	data   []byte
	tokens *jsontext.Decoder
	values int
}

func (p *parser) value(depth int) (Value, *Violation) {
	p.values++
	if p.values > maxValues {
		rule := "is past the limit of " + strconv.Itoa(maxValues) + " JSON values in one document"
		return Value{}, &Violation{Rule: rule, TooLarge: true}
	}
	token, err := p.tokens.ReadToken()
	if err != nil {
		return Value{}, p.explain(err)
	}
	switch kind := token.Kind(); kind {
	case '{', '[':
		if depth == maxDepth {
			return Value{}, Violate("", "is nested deeper than the limit of %d levels", maxDepth)
		}
		if kind == '{' {
			return p.object(depth + 1)
		}
		return p.array(depth + 1)
	case '"':
		return NewString(token.String()), nil
	case '0':
		literal := token.String()
		if _, err := strconv.ParseFloat(literal, 64); err != nil {
			return Value{}, Violate("", "is a number beyond the range of a double")
		}
		return Value{Kind: Number, Text: literal}, nil
	case 'n':
		return Value{Kind: Null, Text: "null"}, nil
	default:
		return Value{Kind: Bool, Text: token.String()}, nil
	}
}

func (p *parser) object(depth int) (Value, *Violation) {
	object := NewObject()
	for {
		token, err := p.tokens.ReadToken()
		if err != nil {
			return Value{}, p.explain(err)
		}
		if token.Kind() == '}' {
			return object, nil
		}
		name := token.String()
		member, violation := p.value(depth)
		if violation != nil {
			return Value{}, violation.under(name)
		}
		object.Members = append(object.Members, Member{name, member})
	}
}

func (p *parser) array(depth int) (Value, *Violation) {
	array := Value{Kind: Array}
	for p.tokens.PeekKind() != ']' {
		item, violation := p.value(depth)
		if violation != nil {
			return Value{}, violation.underIndex(len(array.Items))
		}
		array.Items = append(array.Items, item)
	}
	if _, err := p.tokens.ReadToken(); err != nil {
		return Value{}, p.explain(err)
	}
	return array, nil
}

// explain describes a syntax error in its own words, because the tokenizer's message quotes the input, which may hold a
// secret.
func (p *parser) explain(err error) *Violation {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok || errors.Is(err, io.ErrUnexpectedEOF) {
		return Violate("", "is not valid JSON: the text ends too early")
	}
	if errors.Is(err, jsontext.ErrDuplicateName) {
		return Violate("", "is a duplicate member; send it once").under(syntax.JSONPointer.LastToken())
	}
	at := min(int(syntax.ByteOffset), len(p.data))
	if r, size := utf8.DecodeRune(p.data[at:]); r == utf8.RuneError && size == 1 {
		return Violate("", "is not valid UTF-8 at byte %d", at)
	}
	if bytes.HasPrefix(p.data[at:], []byte(`\u`)) {
		return Violate("", `has a lone surrogate or a malformed \u escape at byte %d`, at)
	}
	line := 1 + bytes.Count(p.data[:at], []byte("\n"))
	column := at - bytes.LastIndexByte(p.data[:at], '\n')
	return Violate("", "is not valid JSON at line %d, column %d", line, column)
}

// exact reports whether a number literal is still the same number once it has
// passed through a double. Only integers past 2^53 can fail: rounding a
// fraction is what JSON's users expect.
func exact(literal string) bool {
	f, _ := strconv.ParseFloat(literal, 64)
	return math.Abs(f) <= maxInteger || significand(literal) == significand(strconv.FormatFloat(f, 'e', -1, 64))
}

func significand(literal string) string {
	digits, _, _ := strings.Cut(strings.ToLower(literal), "e")
	return strings.Trim(strings.Replace(digits, ".", "", 1), "-0")
}
