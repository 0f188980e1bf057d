package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// booleanWords are the ways in which a user can give a boolean.
var booleanWords = map[string]string{"y": "true", "yes": "true", "true": "true", "n": "false", "no": "false", "false": "false"}

// oneLine makes untrusted text printable on one line, without shortening it.
func oneLine(text string) string { return printable(strings.Join(strings.Fields(text), " ")) }

func promptForField(field contract.AnswerField) string { return describeField(field, "") + "\n  > " }

// describeField shows a field of a request after a prefix, with what it takes and any options.
func describeField(field contract.AnswerField, prefix string) string {
	text := fmt.Sprintf("  %s%s (%s)", prefix, oneLine(field.Label), oneLine(strings.Join(hintsFor(field), ", ")))
	for i, option := range field.Options {
		mark := "-"
		if numbersOptions(field) {
			mark = fmt.Sprint(i+1, ")")
		}
		text += "\n    " + mark + " " + oneLine(option.Label)
		if !strings.EqualFold(option.Value, option.Label) && prefix != "" {
			text += " [" + oneLine(option.Value) + "]"
		}
		if option.Description != "" {
			text += ": " + oneLine(option.Description)
		}
	}
	return text
}

// numbersOptions reports whether a field's options can be chosen by their place. They cannot if one of them is itself a number.
func numbersOptions(field contract.AnswerField) bool {
	isNumber := func(text string) bool {
		_, err := strconv.Atoi(text)
		return err == nil
	}
	return !slices.ContainsFunc(field.Options, func(o contract.AnswerOption) bool { return isNumber(o.Value) || isNumber(o.Label) })
}

// hintsFor says what a field takes. An answer that breaks a rule which is left out here is refused with that rule.
func hintsFor(field contract.AnswerField) []string {
	kind := field.Type
	switch {
	case field.Multi:
		kind = "any of these, with commas between"
	case field.Type == contract.FieldSelect:
		kind = "one of these"
	case field.Type == contract.FieldBoolean:
		kind = "yes or no"
	case field.Integer:
		kind = "whole number"
	case field.Format != "":
		kind = field.Format
	}
	if field.Min != nil {
		kind += fmt.Sprint(" from ", *field.Min)
	}
	if field.Max != nil {
		kind += fmt.Sprint(" up to ", *field.Max)
	}
	hints := []string{kind}
	if field.AllowCustom {
		hints = append(hints, "or your own words")
	}
	if field.Default != nil {
		return append(hints, "default: "+describeDefault(field))
	}
	if !field.Required {
		return append(hints, "optional")
	}
	return hints
}

func describeDefault(field contract.AnswerField) string {
	value, _ := jsonx.Parse(field.Default)
	var labels []string
	for _, option := range field.Options {
		if slices.ContainsFunc(value.Items, func(item jsonx.Value) bool { return item.Text == option.Value }) {
			labels = append(labels, option.Label)
		}
	}
	return value.Text + strings.Join(labels, ", ")
}

// parseField returns the value that a user's text stands for. Empty text stands for the default, or else for no value.
func parseField(field contract.AnswerField, text string) (jsonx.Value, error) {
	value := jsonx.NewString(text)
	switch {
	case text == "":
		value, _ = jsonx.Parse(field.Default) // Without a default, the value is absent.
	case field.Type == contract.FieldSelect:
		value = parseChoices(field, text)
	case field.Type == contract.FieldBoolean:
		word, known := booleanWords[strings.ToLower(text)]
		if !known {
			return value, errors.New("the answer must be yes or no")
		}
		value = jsonx.Value{Kind: jsonx.Bool, Text: word}
	case field.Type == contract.FieldNumber:
		if number, err := jsonx.Parse([]byte(text)); err == nil && number.Kind == jsonx.Number {
			value = number
		}
	}
	var encoded []byte
	if value.Present() {
		encoded = value.JSON()
	}
	field.Name = "the answer"
	return value, field.CheckValue(encoded)
}

// parseChoices reads options by their values, labels or numbers. It keeps any other text as it is.
func parseChoices(field contract.AnswerField, text string) jsonx.Value {
	words := []string{text}
	if _, whole := findOption(field, text); field.Multi && !whole {
		words = strings.Split(text, ",")
	}
	choices := jsonx.Value{Kind: jsonx.Array}
	for _, word := range words {
		value, _ := findOption(field, strings.TrimSpace(word))
		choices.Items = append(choices.Items, jsonx.NewString(value))
	}
	return choices
}

// findOption returns the value of the option that a word names, or else the word.
func findOption(field contract.AnswerField, word string) (value string, found bool) {
	at := slices.IndexFunc(field.Options, func(o contract.AnswerOption) bool { return o.Value == word })
	if at < 0 {
		at = slices.IndexFunc(field.Options, func(o contract.AnswerOption) bool { return strings.EqualFold(o.Label, word) })
	}
	if place, err := strconv.Atoi(word); err == nil && numbersOptions(field) && place >= 1 && place <= len(field.Options) {
		at = place - 1
	}
	if at < 0 {
		return word, false
	}
	return field.Options[at].Value, true
}
