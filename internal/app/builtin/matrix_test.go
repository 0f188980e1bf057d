package builtin

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/agents/preset"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/clibridge"
	"github.com/agentmesh/agentmesh/providers/computesdk"
	"github.com/agentmesh/agentmesh/providers/daytona"
	"github.com/agentmesh/agentmesh/providers/e2b"
	"github.com/agentmesh/agentmesh/providers/local"
	"github.com/agentmesh/agentmesh/providers/tangle"
)

var update = flag.Bool("update", false, "rewrite the matrix in docs/reference/providers.md")

// offers returns what each built-in provider offers with its default settings.
func offers(t *testing.T) (all []providers.Descriptor) {
	for _, variable := range []string{"E2B_API_KEY", "DAYTONA_API_KEY", "TANGLE_API_KEY"} {
		t.Setenv(variable, "unused")
	}
	for _, name := range []string{local.Name, local.HostName, e2b.Name, daytona.Name, tangle.Name, clibridge.Name, computesdk.Name} {
		d, onThisMachine := local.Describe(name)
		if name == computesdk.Name { // Opening it would need Node.
			d = new(computesdk.Provider).Describe()
		} else if !onThisMachine {
			entry, err := Named(name)
			testkit.Must(t, err)
			provider, release, err := entry.Open(t.Context(), local.Config{})
			testkit.Must(t, err)
			d = provider.Describe()
			release()
		}
		d.Name = name
		all = append(all, catalog.Offer(d, preset.All()))
	}
	testkit.Equal(t, "providers in the matrix", len(all), len(kinds))
	return all
}

func matrix(offers []providers.Descriptor) string {
	var table strings.Builder
	row := func(title string, cell func(providers.Descriptor) string) {
		table.WriteString("| " + title + " |")
		for _, d := range offers {
			table.WriteString(" " + cell(d) + " |")
		}
		table.WriteString("\n")
	}
	tick := func(title string, has func(providers.Descriptor) bool) {
		row(title, func(d providers.Descriptor) string {
			if has(d) {
				return "yes"
			}
			return ""
		})
	}
	policies := func(d providers.Descriptor) contract.CreateCapabilities {
		return *cmp.Or(d.Capabilities.Create, &contract.CreateCapabilities{})
	}
	row("", func(d providers.Descriptor) string { return "`" + d.Name + "`" })
	row("---", func(providers.Descriptor) string { return "---" })
	row("Guarantee", func(d providers.Descriptor) string { return "`" + string(d.CreateGuarantee) + "`" })
	tick("The `shell` backend", func(d providers.Descriptor) bool { return slices.Contains(d.BackendNames(), providers.ShellBackend) })
	tick("The mesh's [agents](presets.md), with approvals", func(d providers.Descriptor) bool { return d.Input })
	tick("Its own agents", func(d providers.Descriptor) bool { return d.Backends[0].Driver == "" })
	tick("A turn outlives its worker", func(d providers.Descriptor) bool { return d.Processes || d.Backends[0].Driver == "" })
	tick("The model's key stays outside", func(d providers.Descriptor) bool { return d.Gateway })
	tick("Exec and files", func(d providers.Descriptor) bool {
		return d.Capabilities.Workspace.Exec && d.Capabilities.Workspace.Write
	})
	tick("[Streamed files](../guides/files.md)", func(d providers.Descriptor) bool { return d.Capabilities.Workspace.Upload })
	tick("[Stops in place](#stopping)", func(d providers.Descriptor) bool { return d.Capabilities.Stops() })
	tick("[Snapshots](#snapshots), diff and restore", func(d providers.Descriptor) bool { return d.Capabilities.HasSnapshots() })
	tick("[Checkpoints and forks](../guides/branching.md)", func(d providers.Descriptor) bool { return d.Capabilities.Branching.Fork })
	tick("[Terminals](../guides/terminals.md)", func(d providers.Descriptor) bool { return d.Capabilities.InteractiveTerminal != nil })
	tick("[Exact processes](../guides/exact.md)", func(d providers.Descriptor) bool { return d.Capabilities.ExactProcess != nil })
	tick("[Lists its ports](#ports)", func(d providers.Descriptor) bool { return d.Capabilities.Ports != nil })
	tick("Services", func(d providers.Descriptor) bool { return d.Capabilities.HasServices() })
	row("Previews", func(d providers.Descriptor) string {
		return strings.Trim(fmt.Sprint(cmp.Or(d.Capabilities.Ports, &contract.PortCapabilities{}).Previews), "[]")
	})
	tick("`agentmesh forward`", func(d providers.Descriptor) bool { return d.Capabilities.Forwards() })
	tick("`workspace.repoUrl`", func(d providers.Descriptor) bool { return d.Capabilities.Workspace.Git })
	for _, member := range []string{
		"env", "secrets", "workspace.environment", "workspace.image",
		"resources.cpu", "resources.memoryMb", "resources.diskMb", "resources.gpu",
	} {
		tick("`"+member+"`", func(d providers.Descriptor) bool { return d.Honours.Covers(member) })
	}
	tick("`billingOwner`", func(d providers.Descriptor) bool { return *cmp.Or(policies(d).BillingOwner, new(false)) })
	row("`egress`", func(d providers.Descriptor) string { return strings.Trim(fmt.Sprint(policies(d).Egress), "[]") })
	return table.String()
}

func TestDocsHaveTheCurrentMatrix(t *testing.T) {
	const path, begin, end = "../../../docs/reference/providers.md", "<!-- go test ./internal/app/builtin -update -->\n", "<!-- end -->"
	page, err := os.ReadFile(path)
	testkit.Must(t, err)
	table := regexp.MustCompile("(?s)" + begin + ".*" + end)
	want := begin + "\n" + matrix(offers(t)) + "\n" + end
	if *update {
		testkit.Must(t, os.WriteFile(path, table.ReplaceAllLiteral(page, []byte(want)), 0o600))
		return
	}
	testkit.Equal(t, "the matrix, which -update rewrites,", string(table.Find(page)), want)
}
