package acp

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const (
	maxFormFields   = 64
	maxFieldOptions = 256
	maxLabelBytes   = 4 << 10
	// maxPatternBytes bounds the work of checking an answer.
	maxPatternBytes = 512
)

// form is an elicitation's schema as the fields of an interaction, in the agent's order.
type form []formField

type formField struct {
	shown contract.AnswerField
	// name and values are the agent's own words for the field and its options.
	name   string
	values names
}

// names gives an agent's identifiers the spelling under which they are shown and answered, and remembers its own.
type names map[string]string

// show returns the identifier itself, unless that holds a secret, is long or is taken. It then returns a number.
func (n *names) show(t *translator, own string) string {
	if *n == nil {
		*n = names{}
	}
	unusable := func(name string) bool {
		_, taken := (*n)[name]
		return taken || name == "" || name != strings.TrimSpace(name) || name == "__proto__" || name == "constructor" || name == "prototype"
	}
	shown := own
	if t.clip(own, maxTitleBytes) != own {
		shown = ""
	}
	for number := len(*n) + 1; unusable(shown); number++ {
		shown = fmt.Sprint("_", number)
	}
	(*n)[shown] = own
	return shown
}

// formOf reads the schema of an elicitation. An error says why it cannot be shown.
func (t *translator) formOf(schema jsonx.Value) (form, error) {
	properties := schema.Get("properties").Members
	if len(properties) > maxFormFields {
		return nil, fmt.Errorf("it has more than %d fields", maxFormFields)
	}
	var fields form
	var fieldNames names
	for _, property := range properties {
		field, err := t.fieldOf(property.Value)
		if err != nil {
			return nil, err
		}
		field.name, field.shown.Name = property.Name, fieldNames.show(t, property.Name)
		field.shown.Label = t.labelOf(property)
		field.shown.Required = slices.ContainsFunc(schema.Get("required").Items, func(name jsonx.Value) bool {
			return name.Text == property.Name
		})
		field.shown.Default = t.defaultOf(field, property.Value.Get("default"))
		fields = append(fields, field)
	}
	return fields, nil
}

// labelOf joins a property's title and description, since a field has only a label.
func (t *translator) labelOf(property jsonx.Member) string {
	title, description := textOf(property.Value, "title"), textOf(property.Value, "description")
	label := cmp.Or(title, description, property.Name, "Answer")
	if title != "" && description != "" && title != description {
		separator := ": "
		if strings.ContainsAny(title[len(title)-1:], ".?!:") {
			separator = " "
		}
		label += separator + description
	}
	return t.clip(label, maxLabelBytes)
}

// fieldOf returns a field with the type and the rules of a property.
func (t *translator) fieldOf(property jsonx.Value) (formField, error) {
	kind := textOf(property, "type")
	switch {
	case asksForSecret(property):
		return formField{}, errors.New("it asks for a secret, and answers are kept in the turn's log; give the agent a stored secret")
	case kind == "array":
		field, err := t.selectOf(property.Get("items"))
		field.shown.Multi = true
		field.shown.MinItems, field.shown.MaxItems = countOf(property, "minItems"), countOf(property, "maxItems")
		return field, err
	case kind == "string" && len(choicesOf(property)) > 0:
		return t.selectOf(property)
	case kind == "string":
		return formField{shown: t.textFieldOf(property)}, nil
	case kind == "number" || kind == "integer":
		return formField{shown: contract.AnswerField{
			Type: contract.FieldNumber, Integer: kind == "integer",
			Min: t.boundOf(property.Get("minimum")), Max: t.boundOf(property.Get("maximum")),
		}}, nil
	case kind == "boolean":
		return formField{shown: contract.AnswerField{Type: contract.FieldBoolean}}, nil
	}
	return formField{}, errors.New("it has a field that is not a text, a number, a boolean or a choice")
}

// asksForSecret knows JSON Schema's two marks, and that of Codex. ACP forbids such a field, and so has none.
func asksForSecret(property jsonx.Value) bool {
	return textOf(property, "format") == "password" || isTrue(property.Get("writeOnly")) ||
		isTrue(property.Get("_meta").Get("codex").Get("isSecret"))
}

// textFieldOf leaves out a pattern or a format that the mesh cannot check. The agent must then check it.
func (t *translator) textFieldOf(property jsonx.Value) contract.AnswerField {
	field := contract.AnswerField{
		Type: contract.FieldText, MinLength: countOf(property, "minLength"), MaxLength: countOf(property, "maxLength"),
	}
	if pattern := textOf(property, "pattern"); t.clip(pattern, maxPatternBytes) == pattern {
		if _, err := regexp.Compile(pattern); err == nil {
			field.Pattern = pattern
		}
	}
	if format := textOf(property, "format"); slices.Contains([]string{"email", "uri", "date", "date-time"}, format) {
		field.Format = format
	}
	return field
}

// choicesOf returns the strings of a schema's enum, or the objects of its oneOf or anyOf.
func choicesOf(schema jsonx.Value) []jsonx.Value {
	for _, member := range []string{"oneOf", "anyOf", "enum"} {
		if choices := schema.Get(member).Items; len(choices) > 0 {
			return choices
		}
	}
	return nil
}

func (t *translator) selectOf(schema jsonx.Value) (formField, error) {
	field, choices := formField{shown: contract.AnswerField{Type: contract.FieldSelect}}, choicesOf(schema)
	if len(choices) == 0 || len(choices) > maxFieldOptions {
		return field, fmt.Errorf("it has a choice with no options, or with more than %d", maxFieldOptions)
	}
	for _, choice := range choices {
		own := choice
		if choice.Kind == jsonx.Object {
			own = choice.Get("const")
		}
		if own.Kind != jsonx.String {
			return field, errors.New("it has an option that is not a string")
		}
		value := field.values.show(t, own.Text)
		field.shown.Options = append(field.shown.Options, contract.AnswerOption{
			Value: value, Label: t.clip(cmp.Or(textOf(choice, "title"), own.Text, value), maxLabelBytes),
			Description: t.clip(textOf(choice, "description"), maxLabelBytes),
		})
	}
	return field, nil
}

func (t *translator) boundOf(bound jsonx.Value) *float64 {
	n, err := strconv.ParseFloat(bound.Text, 64)
	if bound.Kind != jsonx.Number || err != nil || t.masker.Text(bound.Text) != bound.Text {
		return nil
	}
	return &n
}

// defaultOf returns a field's default, or nil if that does not fit the field or cannot be shown as it is.
func (t *translator) defaultOf(field formField, given jsonx.Value) json.RawMessage {
	if field.shown.Type == contract.FieldSelect && given.Kind == jsonx.String {
		given = jsonx.Value{Kind: jsonx.Array, Items: []jsonx.Value{given}}
	}
	if !given.Present() {
		return nil
	}
	encoded := given.JSON()
	if len(encoded) > maxTextBytes || string(t.masker.JSON(given).JSON()) != string(encoded) || field.shown.CheckValue(encoded) != nil {
		return nil
	}
	return encoded
}

// content returns the data of a valid answer in the agent's own terms. It leaves out the fields that are blank.
func (f form) content(data json.RawMessage) json.RawMessage {
	answers, _ := jsonx.Parse(data)
	content := jsonx.NewObject()
	for _, field := range f {
		answer := answers.Get(field.shown.Name)
		if answer.Text == "" && len(answer.Items) == 0 {
			continue
		}
		for i, choice := range answer.Items {
			answer.Items[i] = jsonx.NewString(field.values[choice.Text])
		}
		if field.shown.Type == contract.FieldSelect && !field.shown.Multi {
			answer = answer.Items[0]
		}
		if answer.Kind == jsonx.Number {
			answer.Text = string(answer.Canonical()) // An agent may refuse 2.0 as an integer.
		}
		content = content.With(field.name, answer)
	}
	return content.JSON()
}

// textOf returns an object's member if that is a string, and otherwise "".
func textOf(object jsonx.Value, name string) string {
	if member := object.Get(name); member.Kind == jsonx.String {
		return member.Text
	}
	return ""
}

// countOf returns an object's member if that is a count, and otherwise 0.
func countOf(object jsonx.Value, name string) int {
	count, err := strconv.ParseUint(object.Get(name).Text, 10, 20)
	if err != nil {
		return 0
	}
	return int(count)
}

func isTrue(value jsonx.Value) bool { return value.Kind == jsonx.Bool && value.Text == "true" }
