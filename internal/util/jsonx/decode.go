package jsonx

import (
	"encoding/json"
	"errors"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Checker is a type with rules that span its fields. Decode calls Check once
// the fields are filled; a *Violation names its field relative to the type.
type Checker interface{ Check() error }

// Decode fills the struct that target points to, strictly: objects are closed,
// names are case-sensitive, and each field obeys its `is` tag (see rules). A
// json.RawMessage field takes any object within the free-form limits.
//
// An optional member that is null counts as absent. Decode returns v without
// those members. Its errors are of type *Violation.
func Decode(v Value, target any) (Value, error) {
	clean, violation := decode(v, reflect.ValueOf(target).Elem(), rules{})
	if violation != nil {
		return Value{}, violation
	}
	return clean, nil
}

var rawMessageType = reflect.TypeFor[json.RawMessage]()

// kindOf returns the JSON type that fills a Go type.
func kindOf(t reflect.Type) Kind {
	switch k := t.Kind(); {
	case k == reflect.Pointer:
		return kindOf(t.Elem())
	case k == reflect.Struct || k == reflect.Map || t == rawMessageType:
		return Object
	case k == reflect.Slice:
		return Array
	case k == reflect.String:
		return String
	case k == reflect.Bool:
		return Bool
	default:
		return Number
	}
}

func decode(v Value, into reflect.Value, r rules) (Value, *Violation) {
	if into.Kind() == reflect.Pointer {
		into.Set(reflect.New(into.Type().Elem()))
		return decode(v, into.Elem(), r)
	}
	if into.Kind() == reflect.Struct {
		if fields := fieldsOf(into.Type()); len(fields) > 0 && fields[0].rules.variant {
			return decodeUnion(v, into, fields)
		}
	}
	if want := kindOf(into.Type()); v.Kind != want {
		return v, Violate("", "must be %s, not %s", want, v.Kind)
	}
	switch {
	case into.Type() == rawMessageType:
		into.SetBytes(v.JSON())
		if r.sized {
			return v, nil
		}
		return v, new(freeForm).check(v, 0)
	case into.Kind() == reflect.Struct:
		return decodeStruct(v, into, r.bulk)
	case into.Kind() == reflect.Map:
		return decodeMap(v, into, r)
	case v.Kind == Array:
		return decodeSlice(v, into, r)
	case v.Kind == String:
		into.SetString(v.Text)
		return v, r.checkString(v.Text)
	case v.Kind == Bool:
		into.SetBool(v.Text == "true")
		return v, nil
	default:
		return v, decodeNumber(v, into, r)
	}
}

func decodeNumber(v Value, into reflect.Value, r rules) *Violation {
	n, _ := strconv.ParseFloat(v.Text, 64)
	if into.CanFloat() {
		into.SetFloat(n)
	} else {
		if n != math.Trunc(n) || math.Abs(n) > maxInteger || into.OverflowInt(int64(n)) {
			return Violate("", "must be an integer within ±(2^53-1)")
		}
		into.SetInt(int64(n))
	}
	return r.checkNumber(n)
}

func decodeUnion(v Value, into reflect.Value, variants []field) (Value, *Violation) {
	var kinds []string
	for _, variant := range variants {
		target := into.Field(variant.index)
		kind := kindOf(target.Type())
		if kind == v.Kind {
			return decode(v, target, variant.rules)
		}
		kinds = append(kinds, string(kind))
	}
	return v, Violate("", "must be %s, not %s", strings.Join(kinds, " or "), v.Kind)
}

func decodeStruct(v Value, into reflect.Value, bulk bool) (Value, *Violation) {
	fields := fieldsOf(into.Type())
	clean := NewObject()
	for _, m := range v.Members {
		i := slices.IndexFunc(fields, func(f field) bool { return f.name == m.Name })
		if i < 0 {
			return v, unknownMember(fields).under(m.Name)
		}
		if m.Value.Kind == Null {
			continue
		}
		r := fields[i].rules
		r.bulk = r.bulk || bulk
		member, violation := decode(m.Value, into.Field(fields[i].index), r)
		if violation != nil {
			return v, violation.under(m.Name)
		}
		clean.Members = append(clean.Members, Member{m.Name, member})
	}
	for _, f := range fields {
		if f.rules.required && !clean.Get(f.name).Present() {
			return v, Violate(f.name, "is required")
		}
	}
	if checker, ok := reflect.TypeAssert[Checker](into.Addr()); ok {
		if err := checker.Check(); err != nil {
			if violation, ok := errors.AsType[*Violation](err); ok {
				return v, violation
			}
			return v, Violate("", "is invalid: %v", err)
		}
	}
	return clean, nil
}

func unknownMember(fields []field) *Violation {
	if len(fields) == 0 {
		return Violate("", "is an unknown member; this object takes none")
	}
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.name
	}
	return Violate("", "is an unknown member; the known ones are: %s", strings.Join(names, ", "))
}

func decodeMap(v Value, into reflect.Value, r rules) (Value, *Violation) {
	if len(v.Members) > maxItems {
		return v, Violate("", "has more than the limit of %d members", maxItems)
	}
	into.Set(reflect.MakeMapWithSize(into.Type(), len(v.Members)))
	clean := NewObject()
	for _, m := range v.Members {
		if violation := checkMemberName(m.Name); violation != nil {
			return v, violation
		}
		element := reflect.New(into.Type().Elem()).Elem()
		member, violation := decode(m.Value, element, r)
		if violation != nil {
			return v, violation.under(m.Name)
		}
		into.SetMapIndex(reflect.ValueOf(m.Name), element)
		clean.Members = append(clean.Members, Member{m.Name, member})
	}
	return clean, nil
}

func decodeSlice(v Value, into reflect.Value, r rules) (Value, *Violation) {
	if len(v.Items) > maxItems && !r.sized {
		return v, Violate("", "has more than the limit of %d items", maxItems)
	}
	if r.set && len(v.Items) == 0 {
		return v, Violate("", "must not be empty")
	}
	into.Set(reflect.MakeSlice(into.Type(), len(v.Items), len(v.Items)))
	clean := Value{Kind: Array, Items: make([]Value, len(v.Items))}
	for i, item := range v.Items {
		var violation *Violation
		if clean.Items[i], violation = decode(item, into.Index(i), r); violation != nil {
			return v, violation.underIndex(i)
		}
		if r.set && slices.ContainsFunc(v.Items[:i], func(earlier Value) bool { return earlier.Text == item.Text }) {
			return v, Violate("", "repeats an earlier item").underIndex(i)
		}
	}
	return clean, nil
}
