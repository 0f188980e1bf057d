// Package apidoc holds the OpenAPI and AsyncAPI documents. They, and the types of the TypeScript and Python
// clients, are generated from the table of operations by: go test ./internal/bridge/apidoc/generate -update
package apidoc

import _ "embed"

// OpenAPI describes the bridge's HTTP routes.
//
//go:embed openapi.json
var OpenAPI string

// AsyncAPI describes the NATS subjects and the WebSocket.
//
//go:embed asyncapi.json
var AsyncAPI string
