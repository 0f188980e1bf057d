// Command agentmesh is the mesh's command line, and runs a whole mesh as "agentmesh dev".
package main

import (
	"os"

	"github.com/agentmesh/agentmesh/internal/app/cli"
	"github.com/agentmesh/agentmesh/internal/app/program"
)

func main() {
	os.Exit(cli.Run(program.Interruptible(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
