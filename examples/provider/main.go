// Command provider is a worker for a provider of its own, written with the
// mesh's public packages alone. Its sandboxes are plain directories, and confine nothing.
package main

import (
	"context"
	"flag"
	"os"

	"github.com/agentmesh/agentmesh/adapter"
	"github.com/agentmesh/agentmesh/providers"
)

func main() {
	root := flag.String("root", "sandboxes", "directory that holds the sandboxes")
	adapter.Main("directories", func(context.Context) (providers.Provider, error) {
		return directories{*root}, os.MkdirAll(*root, 0o700)
	})
}
