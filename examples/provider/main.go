// Command provider shows how to write a provider and run it as a worker, using only the mesh's
// public packages. Its sandboxes are plain directories, which confine nothing.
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
