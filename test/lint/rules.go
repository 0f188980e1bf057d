//go:build ruleguard

// Package lint holds this project's own rules for golangci-lint.
package lint

import "github.com/quasilyte/go-ruleguard/dsl"

func errorChain(m dsl.Matcher) {
	m.Match(`cmp.Or($*_)`, `cmp.Or[$_]($*_)`).
		Where(m["$$"].Type.Is(`error`)).
		Report(`cmp.Or evaluates every argument, so later steps run after one has failed; return early instead`)
}
