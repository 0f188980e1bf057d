package contract

import (
	"errors"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// Decode parses and validates data as the struct that target points to.
// Unknown and duplicate members are refused, and an optional member that is
// null counts as absent. The error is an [*Error] that names the field.
func Decode(data []byte, target any) error {
	_, _, err := decode(data, target)
	return err
}

// decode is Decode that also returns the parsed document: as it was sent, and without its null members.
func decode(data []byte, target any) (sent, clean jsonx.Value, err error) {
	sent, err = jsonx.Parse(data)
	if err != nil {
		return sent, clean, Refusal(err)
	}
	clean, err = jsonx.Decode(sent, target)
	return sent, clean, Refusal(err)
}

// Refusal turns an error of a Check method, or of the JSON parser, into an
// [*Error]. Any other error, nil included, is returned as it is.
func Refusal(err error) error {
	violation, ok := errors.AsType[*jsonx.Violation](err)
	if !ok {
		return err
	}
	code := InvalidArgument
	if violation.TooLarge {
		code = TooLarge
	}
	return Errorf(code, "%v", violation).WithField(violation.Field)
}

// CheckID refuses a value that cannot serve as a key, turn id or session id.
func CheckID(field, id string) error {
	if violation := jsonx.CheckID(field, id); violation != nil {
		return Refusal(violation)
	}
	return nil
}

// unmarshalUnion decodes an object into object, and anything else into other.
func unmarshalUnion(data []byte, object, other any) error {
	data = jsonx.TrimSpace(data)
	if len(data) > 0 && data[0] == '{' {
		return jsonx.Unmarshal(data, object)
	}
	return jsonx.Unmarshal(data, other)
}

// violate reports a broken rule from a Check method.
func violate(field, format string, args ...any) error {
	return jsonx.Violate(field, format, args...)
}
