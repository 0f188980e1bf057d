package providers

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// Members is a set of a request's members, by their paths in JSON. A path covers all that is below it.
type Members []string

// Covers reports whether the member at a path is in the set.
func (m Members) Covers(path string) bool {
	return slices.ContainsFunc(m, func(held string) bool { return path == held || strings.HasPrefix(path, held+".") })
}

// outside returns the paths of the members that a request sets and the set does not cover.
// It walks the request's type by reflection, so that a member which is added later cannot be overlooked.
func (m Members) outside(path string, request any) []string {
	return slices.DeleteFunc(asked(path, reflect.ValueOf(request)), m.Covers)
}

// asked returns the paths of the members that are set. An empty list or object does not count as set.
func asked(path string, v reflect.Value) (paths []string) {
	if v.IsZero() {
		return nil
	}
	v = reflect.Indirect(v)
	if encodesItself, ok := reflect.TypeAssert[json.Marshaler](v); ok {
		value, _ := jsonx.Parse(jsonx.MustMarshal(encodesItself))
		if value.Text == "" && len(value.Members)+len(value.Items) == 0 {
			return nil
		}
		return []string{path}
	}
	switch v.Kind() {
	case reflect.Struct:
		for field, member := range v.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			paths = append(paths, asked(strings.TrimPrefix(path+"."+name, "."), member)...)
		}
		return paths
	case reflect.Map, reflect.Slice:
		if v.Len() == 0 {
			return nil
		}
	}
	return []string{path}
}
