// Package builtin opens the providers that ship with the mesh, as a worker's config file describes them.
package builtin

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const maxConfigBytes = 1 << 20

// Entry is one provider that a worker serves.
type Entry struct {
	Type string `json:"type" is:"required"`
	// Concurrency and Slots, if set, replace the worker's own.
	Concurrency int `json:"concurrency" is:"min=1"`
	Slots       int `json:"slots" is:"min=1"`
	// settings are the entry's other members, which are the provider's.
	settings jsonx.Value
}

// Named returns the entry of a provider with all its defaults.
func Named(providerType string) (Entry, error) {
	entry := Entry{Type: providerType, settings: jsonx.NewObject()}
	return entry, entry.check()
}

func (e Entry) check() error {
	kind, known := kinds[e.Type]
	if !known {
		return fmt.Errorf("there is no built-in provider %.64q; there are: %s", e.Type, strings.Join(slices.Sorted(maps.Keys(kinds)), ", "))
	}
	_, err := kind(e.settings)
	return err
}

// Load reads a config file, or nothing if the path is empty.
func Load(path string) ([]Entry, error) {
	if path == "" {
		return nil, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	document, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	if err != nil {
		return nil, err
	}
	entries, err := parse(document)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return entries, nil
}

func parse(document []byte) (entries []Entry, _ error) {
	if len(document) > maxConfigBytes {
		return nil, jsonx.Oversize("", maxConfigBytes)
	}
	root, err := jsonx.Parse(document)
	if err != nil {
		return nil, err
	}
	if len(root.Members) != 1 || len(root.Get("providers").Items) == 0 {
		return nil, errors.New(`it must look like {"providers": [{"type": "e2b"}, …]}`)
	}
	names := map[string]bool{}
	for i, item := range root.Get("providers").Items {
		entry, err := parseEntry(item)
		name := cmp.Or(entry.settings.Get("name").Text, entry.Type)
		if err == nil && names[name] {
			err = fmt.Errorf("an earlier provider is called %.64q too; give one of them another name", name)
		}
		if err != nil {
			return nil, fmt.Errorf("providers[%d]: %w", i, err)
		}
		names[name] = true
		entries = append(entries, entry)
	}
	return entries, nil
}

func parseEntry(item jsonx.Value) (entry Entry, err error) {
	if item, err = expand(item); err != nil {
		return entry, err
	}
	entry.settings = item.Without("type", "concurrency", "slots")
	for _, m := range entry.settings.Members {
		item = item.Without(m.Name)
	}
	if _, err := jsonx.Decode(item, &entry); err != nil {
		return entry, err
	}
	return entry, entry.check()
}

var reference = regexp.MustCompile(`^\$\{(\w+)\}$`)

// expand replaces each string of the form ${NAME} with that variable's value, so that the file need hold no key.
func expand(v jsonx.Value) (_ jsonx.Value, err error) {
	if match := reference.FindStringSubmatch(v.Text); match != nil {
		v.Text = strings.TrimSpace(os.Getenv(match[1]))
		if v.Text == "" {
			return v, fmt.Errorf("the variable %s is not set", match[1])
		}
	}
	for i := 0; i < len(v.Items) && err == nil; i++ {
		v.Items[i], err = expand(v.Items[i])
	}
	for i := 0; i < len(v.Members) && err == nil; i++ {
		v.Members[i].Value, err = expand(v.Members[i].Value)
	}
	return v, err
}
