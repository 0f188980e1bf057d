package jsonx

import (
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf16"
)

// The contract's limits. String lengths count UTF-16 code units.
const (
	// MaxBulkBytes bounds a string that the "bulk" rule exempts from maxString.
	MaxBulkBytes = 512 << 10

	maxString  = 16384
	maxID      = 512
	maxItems   = 1024
	maxInteger = 1<<53 - 1

	maxFreeMembers = 256
	maxFreeDepth   = 16
	maxFreeNodes   = 8192
)

// rules are the constraints in a field's `is` tag. Those on strings and
// numbers reach through arrays and maps to the elements.
type rules struct {
	required bool     // the member is present and not null
	variant  bool     // the field is one form of a union, chosen by JSON type
	bulk     bool     // strings here and below may fill MaxBulkBytes
	sized    bool     // the type's Check bounds this string, array or free-form object itself
	id       bool     // 1 to 512 units, without outer white space
	digest   bool     // "sha256:" and 64 hex digits
	set      bool     // an array that is not empty and has no repeats
	min, max *float64 // a number's value, or a string's length
	oneOf    []string
}

func parseRules(tag string) (r rules) {
	flags := map[string]*bool{
		"required": &r.required, "variant": &r.variant, "bulk": &r.bulk, "sized": &r.sized,
		"id": &r.id, "digest": &r.digest, "set": &r.set,
	}
	for rule := range strings.FieldsFuncSeq(tag, func(r rune) bool { return r == ',' }) {
		name, arg, _ := strings.Cut(rule, "=")
		bound, err := strconv.ParseFloat(arg, 64)
		switch {
		case flags[name] != nil:
			*flags[name] = true
		case name == "oneof":
			r.oneOf = strings.Split(arg, "|")
		case name == "min" && err == nil:
			r.min = &bound
		case name == "max" && err == nil:
			r.max = &bound
		default:
			panic("unknown rule in struct tag: " + rule)
		}
	}
	return r
}

type field struct {
	name  string
	index int
	rules rules
}

var fieldCache sync.Map // reflect.Type to []field

func fieldsOf(t reflect.Type) []field {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.([]field)
	}
	var fields []field
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if r := parseRules(f.Tag.Get("is")); name != "" || r.variant {
			fields = append(fields, field{name, f.Index[0], r})
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

var digestPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

func (r rules) checkString(s string) *Violation {
	switch {
	case r.id && r.max != nil:
		if violation := checkLength(s, int(*r.max)); violation != nil {
			return violation
		}
		return CheckID("", s)
	case r.id:
		return CheckID("", s)
	case r.digest && !digestPattern.MatchString(s):
		return Violate("", `must be "sha256:" and 64 lowercase hex digits`)
	case r.oneOf != nil && !slices.Contains(r.oneOf, s):
		return Violate("", "must be one of: %s", strings.Join(r.oneOf, ", "))
	case r.min != nil && s == "":
		return Violate("", "must not be empty")
	case r.max != nil:
		return checkLength(s, int(*r.max))
	case r.bulk && len(s) > MaxBulkBytes:
		return Oversize("", MaxBulkBytes)
	case r.bulk || r.sized:
		return nil
	default:
		return checkLength(s, maxString)
	}
}

func (r rules) checkNumber(n float64) *Violation {
	if r.min != nil && n < *r.min {
		return Violate("", "must be at least %.0f", *r.min)
	}
	if r.max != nil && n > *r.max {
		return Violate("", "must be at most %.0f", *r.max)
	}
	return nil
}

// CheckID applies the contract's rule for identifiers that a caller chooses.
func CheckID(field, s string) *Violation {
	if s == "" {
		return Violate(field, "must not be empty")
	}
	if strings.TrimFunc(s, isECMAScriptSpace) != s {
		return Violate(field, "must not begin or end with white space")
	}
	if violation := checkLength(s, maxID); violation != nil {
		return violation.under(field)
	}
	return nil
}

func isECMAScriptSpace(r rune) bool {
	return r == '\ufeff' || (r != '\u0085' && unicode.IsSpace(r))
}

// Length counts the UTF-16 code units of s, as the contract's limits do.
func Length(s string) (units int) {
	for _, r := range s {
		units += utf16.RuneLen(r)
	}
	return units
}

func checkLength(s string, limit int) *Violation {
	if len(s) > limit && Length(s) > limit {
		return Violate("", "is longer than the limit of %d characters", limit)
	}
	return nil
}

func checkMemberName(name string) *Violation {
	if checkLength(name, maxID) != nil {
		return Violate("", "has a member name longer than the limit of %d characters", maxID)
	}
	return nil
}

// freeForm applies the limits on JSON that may have any shape, such as metadata.
type freeForm struct {
	nodes int
}

// CheckFreeForm applies those limits to a member that Decode has left unchecked.
func CheckFreeForm(field string, v Value) error {
	if violation := new(freeForm).check(v, 0); violation != nil {
		return violation.under(field)
	}
	return nil
}

func (f *freeForm) check(v Value, depth int) *Violation {
	f.nodes++
	if v.Kind == Object || v.Kind == Array {
		depth++
		f.nodes++ // A container counts as two nodes.
	}
	switch {
	case f.nodes > maxFreeNodes:
		return Violate("", "is past the limit of %d nodes in free-form JSON", maxFreeNodes)
	case depth > maxFreeDepth:
		return Violate("", "is nested deeper than the limit of %d levels", maxFreeDepth)
	case len(v.Members) > maxFreeMembers:
		return Violate("", "has more than the limit of %d members", maxFreeMembers)
	case len(v.Items) > maxItems:
		return Violate("", "has more than the limit of %d items", maxItems)
	case v.Kind == String:
		return checkLength(v.Text, maxString)
	case v.Kind == Number && !exact(v.Text):
		return Violate("", "is an integer that a double cannot hold exactly; send it as a string")
	}
	for i, item := range v.Items {
		if violation := f.check(item, depth); violation != nil {
			return violation.underIndex(i)
		}
	}
	for _, m := range v.Members {
		if violation := checkMemberName(m.Name); violation != nil {
			return violation
		}
		if violation := f.check(m.Value, depth); violation != nil {
			return violation.under(m.Name)
		}
	}
	return nil
}

// Constraints are the rules in a field's tag, for the generator of API documents. Those on strings and numbers apply to
// the elements of arrays and maps.
type Constraints struct {
	Required, Variant, ID, Digest bool
	Min, Max                      *float64
	OneOf                         []string
}

// ConstraintsOf reads a field's `is` tag.
func ConstraintsOf(f reflect.StructField) Constraints {
	r := parseRules(f.Tag.Get("is"))
	return Constraints{r.required, r.variant, r.id, r.digest, r.min, r.max, r.oneOf}
}
