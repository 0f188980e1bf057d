package contract

import (
	"encoding/json"
	"fmt"
	"math"
	"net/mail"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// The types of an [AnswerField]. The mesh's own agents never ask for a secret.
const (
	FieldText    = "text"
	FieldNumber  = "number"
	FieldBoolean = "boolean"
	FieldSelect  = "select"
	FieldSecret  = "secret"
)

// AnswerField is one value in an answer. Its type is text, number, boolean, select or secret.
type AnswerField struct {
	Type        string `json:"type"`
	Name        string `json:"name"`
	Label       string `json:"label"`
	Required    bool   `json:"required,omitzero"`
	Multiline   bool   `json:"multiline,omitzero"`
	Placeholder string `json:"placeholder,omitzero"`
	MinLength   int    `json:"minLength,omitzero"`
	MaxLength   int    `json:"maxLength,omitzero"`
	// Pattern is a regular expression in RE2's syntax that must match somewhere in a text.
	Pattern string `json:"pattern,omitzero"`
	// Format is email, uri, date or date-time.
	Format  string         `json:"format,omitzero"`
	Min     *float64       `json:"min,omitzero"`
	Max     *float64       `json:"max,omitzero"`
	Integer bool           `json:"integer,omitzero"`
	Options []AnswerOption `json:"options,omitzero"`
	Multi   bool           `json:"multi,omitzero"`
	// MinItems and MaxItems bound the number of choices, if any is made.
	MinItems    int  `json:"minItems,omitzero"`
	MaxItems    int  `json:"maxItems,omitzero"`
	AllowCustom bool `json:"allowCustom,omitzero"`
	// Default is an answer for a form to begin with.
	Default json.RawMessage `json:"default,omitzero"`
}

// AnswerOption is one choice of a select field.
type AnswerOption struct {
	Value       string `json:"value"`
	Label       string `json:"label"`
	Description string `json:"description,omitzero"`
}

// CheckValue says why JSON is no answer to this field. Empty JSON stands for a field that is left out.
func (f AnswerField) CheckValue(value json.RawMessage) error {
	answer, _ := jsonx.Parse(value)
	if rule := f.brokenBy(answer); rule != "" {
		return violate(f.Name, "%s", rule)
	}
	return nil
}

// brokenBy returns the rule that an answer breaks, or "".
func (f AnswerField) brokenBy(answer jsonx.Value) string {
	blank := !answer.Present() || (answer.Kind == jsonx.String && answer.Text == "") ||
		(f.Type == FieldSelect && answer.Kind == jsonx.Array && len(answer.Items) == 0)
	switch {
	case blank && f.Required:
		return "is required"
	case blank:
		return ""
	case f.Type == FieldSelect:
		return f.selectionBrokenBy(answer)
	case f.Type == FieldNumber:
		return f.numberBrokenBy(answer)
	case f.Type == FieldBoolean:
		if answer.Kind != jsonx.Bool {
			return "must be a boolean"
		}
		return ""
	case f.Type == FieldSecret && answer.Kind == jsonx.Object:
		return secretHandleBrokenBy(answer)
	default:
		return f.textBrokenBy(answer)
	}
}

func (f AnswerField) numberBrokenBy(answer jsonx.Value) string {
	const maxSafeInteger = 1<<53 - 1
	n, err := strconv.ParseFloat(answer.Text, 64)
	switch {
	case answer.Kind != jsonx.Number || err != nil:
		return "must be a number"
	case f.Integer && (n != math.Trunc(n) || math.Abs(n) > maxSafeInteger):
		return "must be a whole number"
	case f.Min != nil && n < *f.Min:
		return fmt.Sprint("must be at least ", *f.Min)
	case f.Max != nil && n > *f.Max:
		return fmt.Sprint("must be at most ", *f.Max)
	}
	return ""
}

func (f AnswerField) textBrokenBy(answer jsonx.Value) string {
	switch {
	case answer.Kind != jsonx.String:
		return "must be a string"
	case f.MaxLength > 0 && jsonx.Length(answer.Text) > f.MaxLength:
		return fmt.Sprintf("is longer than the limit of %d characters", f.MaxLength)
	case utf8.RuneCountInString(answer.Text) < f.MinLength:
		return fmt.Sprintf("must have at least %d characters", f.MinLength)
	}
	if pattern, err := regexp.Compile(f.Pattern); err == nil && !pattern.MatchString(answer.Text) {
		return "must match the pattern " + f.Pattern
	}
	return formatBrokenBy(f.Format, answer.Text)
}

func formatBrokenBy(format, text string) string {
	switch format {
	case "email":
		if address, err := mail.ParseAddress(text); err != nil || address.Address != text {
			return "must be an email address"
		}
	case "uri":
		if parsed, err := url.Parse(text); err != nil || !parsed.IsAbs() {
			return "must be a URI with a scheme, such as https://example.com"
		}
	case "date":
		if _, err := time.Parse(time.DateOnly, text); err != nil {
			return "must be a date, such as 2030-01-31"
		}
	case "date-time":
		if _, err := time.Parse(time.RFC3339, text); err != nil {
			return "must be a date and a time, such as 2030-01-31T12:00:00Z"
		}
	}
	return ""
}

func secretHandleBrokenBy(answer jsonx.Value) string {
	var handle struct {
		Kind     string `json:"kind" is:"required,oneof=secret_handle"`
		HandleID string `json:"handleId" is:"required,id"`
		OneUse   bool   `json:"oneUse" is:"required"`
	}
	if _, err := jsonx.Decode(answer, &handle); err != nil || !handle.OneUse {
		return "must be a string or a one-use secret handle"
	}
	return ""
}

func (f AnswerField) selectionBrokenBy(answer jsonx.Value) string {
	switch count := len(answer.Items); {
	case answer.Kind != jsonx.Array:
		return "must be an array, even for one choice"
	case count > 1 && !f.Multi:
		return "must hold one choice at most"
	case count < f.MinItems:
		return fmt.Sprintf("must hold at least %d choices", f.MinItems)
	case f.MaxItems > 0 && count > f.MaxItems:
		return fmt.Sprintf("must hold at most %d choices", f.MaxItems)
	}
	values := make([]string, len(f.Options))
	for i, option := range f.Options {
		values[i] = option.Value
	}
	chosen := map[string]bool{}
	for _, item := range answer.Items {
		writtenIn := f.AllowCustom && strings.TrimSpace(item.Text) != ""
		if item.Kind != jsonx.String || (!writtenIn && !slices.Contains(values, item.Text)) {
			return "must choose among: " + strings.Join(values, ", ")
		}
		if chosen[item.Text] {
			return "must not hold a choice twice"
		}
		chosen[item.Text] = true
	}
	return ""
}
