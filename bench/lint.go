//go:build ruleguard

package main

// golangci-lint looks for this package in the module that it checks, to read the project's own rules.
import _ "github.com/quasilyte/go-ruleguard/dsl"
