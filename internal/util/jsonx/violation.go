package jsonx

import (
	"fmt"
	"strings"
)

// Violation says which part of a document breaks which rule. It may name
// members but never holds a value, since any value can be a secret.
type Violation struct {
	// Field is a path such as "input.env.PATH" or "parts[0]"; empty is the root.
	Field string
	// Rule completes a sentence whose subject is the field.
	Rule string
	// TooLarge marks a breach of a size limit rather than of a shape.
	TooLarge bool
}

func (v *Violation) Error() string {
	if v.Field == "" {
		return "the document " + v.Rule
	}
	return v.Field + " " + v.Rule
}

// Violate builds a Violation of a shape rule.
func Violate(field, format string, args ...any) *Violation {
	return &Violation{Field: field, Rule: fmt.Sprintf(format, args...)}
}

// Oversize builds a Violation of a size limit.
func Oversize(field string, limit int) *Violation {
	rule := fmt.Sprintf("is larger than the limit of %d bytes (%d KiB)", limit, limit>>10)
	return &Violation{Field: field, Rule: rule, TooLarge: true}
}

// under moves the violation below a member, or below an index such as "[2]".
func (v *Violation) under(step string) *Violation {
	const longestStep = 128
	if len(step) > longestStep {
		step = strings.ToValidUTF8(step[:longestStep], "") + "…"
	}
	if v.Field != "" && !strings.HasPrefix(v.Field, "[") {
		step += "."
	}
	v.Field = step + v.Field
	return v
}

func (v *Violation) underIndex(i int) *Violation {
	return v.under(fmt.Sprintf("[%d]", i))
}
