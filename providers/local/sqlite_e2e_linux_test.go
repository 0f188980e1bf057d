//go:build e2e

package local_test

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/providers"
)

// Each transaction raises a count in every row. The cache is too small for that, so its pages reach the files before it commits.
const sqliteWriter = `
import sqlite3, sys
db = sqlite3.connect("db", isolation_level=None)
db.executescript(f"pragma journal_mode={sys.argv[1]}; pragma synchronous=off; pragma cache_size=8; pragma wal_autocheckpoint=50")
db.execute("create table t(n, pad)")
db.executemany("insert into t values(0, randomblob(2000))", [()] * 400)
open("ready", "w").write("yes")
while True:
    db.execute("update t set n = n + 1, pad = randomblob(2000)")
`

// sqliteChecker prints, for each copy, the result of SQLite's own check, the number of rows and of counts, and the count.
const sqliteChecker = `
import sqlite3, sys
for path in sys.argv[1:]:
    db = sqlite3.connect(path)
    print(*db.execute("pragma integrity_check").fetchone(), *db.execute("select count(*), count(distinct n), max(n) from t").fetchone())
`

func TestE2EDatabaseIsCopiedWholeWhileItIsWritten(t *testing.T) {
	t.Parallel()
	for _, journal := range []string{"wal", "delete"} {
		b, ctx := confined(t), testkit.Context(t)
		testkit.Must(t, b.WriteFile(ctx, b.id, "writer.py", []byte(sqliteWriter)))
		testkit.Must(t, b.StartProcess(ctx, b.id, "writer", providers.Command{Script: "python3 writer.py " + journal}))
		b.awaitFile(t, "ready")
		arguments := []string{"-c", sqliteChecker}
		for range 12 {
			into := t.TempDir()
			paths := []string{"workspace/db", "workspace/db-journal", "workspace/db-wal"}
			testkit.Must(t, b.ReadFiles(ctx, b.instance(0), paths, true, func(file providers.File, content io.Reader) error {
				data, err := io.ReadAll(content)
				testkit.Must(t, err)
				return os.WriteFile(filepath.Join(into, filepath.Base(file.Path)), data, 0o600)
			}))
			arguments = append(arguments, filepath.Join(into, "db"))
			b.exec(t, "sleep 0.02") // The writer must get on between the copies.
		}
		testkit.Must(t, b.Stop(ctx, b.instance(0)))

		output, err := exec.CommandContext(ctx, "python3", arguments...).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v: %s", journal, err, output)
		}
		var counts []int
		for line := range strings.Lines(string(output)) {
			count, err := strconv.Atoi(strings.TrimPrefix(strings.TrimSpace(line), "ok 400 1 "))
			if err != nil {
				t.Fatalf("%s: a copy is damaged: %s", journal, line)
			}
			counts = append(counts, count)
		}
		testkit.Equal(t, "the writer went on after the pauses", counts[len(counts)-1] > counts[1], true)
	}
}
