//go:build e2e && linux

package chaos

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// edit replaces one line of the mesh's source. It goes through the compiler's overlay, so that the programs need no switch for it.
type edit struct{ file, line, replacement string }

// guards are the edits that "-without" makes.
var guards = map[string]edit{
	"fence": {"streaming/writer.go", "sequence, err := w.log.stream.Append(ctx, m.encode(w.log, w.config.TraceParent), after)",
		"sequence, err := after, w.log.stream.Publish(ctx, m.encode(w.log, w.config.TraceParent))"},
	"snapshot": {"internal/worker/turn_snapshots.go", "taken, problem := t.takeAfter(ctx, env)",
		"taken, problem := contract.Snapshot{ID: env.Saved.SnapshotID}, error(nil)\ndefer t.takeAfter(ctx, env)"},
	"claim": {"kv/table.go", "row.Revision, err = t.bucket.Swap(",
		"if row.Revision == 0 && sealed != nil && key[:4] == \"env.\" { return row, t.bucket.Put(ctx, key, sealed, t.ttl) }\n" +
			"row.Revision, err = t.bucket.Swap("},
}

// keptSnapshots replaces the 100 that an environment keeps. Under faults no life gets that far, and nothing would be pruned.
const keptSnapshots = 5

var pruneEarly = edit{"internal/snapshot/record.go", "keepLatest = 100", fmt.Sprint("keepLatest = ", keptSnapshots)}

// build returns the directory of the programs. Each edit must be of another file.
func build(t *testing.T, edits []edit) string {
	dir, replaced := t.TempDir(), map[string]string{}
	for i, e := range edits {
		original, edited := filepath.Join(standin.Root(), e.file), filepath.Join(dir, fmt.Sprint(i, ".go"))
		source, err := os.ReadFile(original)
		if err != nil || strings.Count(string(source), e.line) != 1 {
			t.Fatalf("%s does not have the line %q once: %v", e.file, e.line, err)
		}
		testkit.Must(t, os.WriteFile(edited, []byte(strings.Replace(string(source), e.line, e.replacement, 1)), 0o600))
		replaced[original] = edited
	}
	overlay := filepath.Join(dir, "overlay.json")
	testkit.Must(t, os.WriteFile(overlay, jsonx.MustMarshal(map[string]map[string]string{"Replace": replaced}), 0o600))
	cmd := exec.Command("go", "build", "-trimpath", "-ldflags=-s", "-overlay", overlay, "-o", dir,
		"./cmd/...", "github.com/nats-io/nats-server/v2")
	cmd.Dir, cmd.Env = standin.Root(), append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("build the programs: %v\n%s", err, output)
	}
	return dir
}
