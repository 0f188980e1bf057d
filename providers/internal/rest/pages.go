package rest

import (
	"errors"
	"iter"

	"github.com/agentmesh/agentmesh/providers"
)

// Pages yields the items of every page. Fetch gets "" first, and then each cursor that it returned, until that is "".
func Pages[T any](fetch func(cursor string) (items []T, next string, _ error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		cursor, seen := "", map[string]bool{}
		for {
			items, next, err := fetch(cursor)
			if err == nil && seen[next] {
				err = errors.New("the provider's list repeats a page")
			}
			if err != nil {
				yield(*new(T), err)
				return
			}
			for _, item := range items {
				if !yield(item, nil) {
					return
				}
			}
			if next == "" {
				return
			}
			seen[next] = true
			cursor = next
		}
	}
}

// Selected turns a vendor's list into the one that a [providers.Lister] yields, with only what the filter selects.
func Selected[T any](
	all iter.Seq2[T, error], filter providers.Filter, describe func(T) (id string, labels map[string]string, stopped bool),
) iter.Seq2[providers.Sandbox, error] {
	return func(yield func(providers.Sandbox, error) bool) {
		for item, err := range all {
			id, labels, stopped := describe(item)
			sandbox, selected := filter.Select(id, labels)
			sandbox.Stopped = stopped
			if err == nil && (!selected || (stopped && filter.Awake)) {
				continue
			}
			if !yield(sandbox, err) {
				return
			}
		}
	}
}
