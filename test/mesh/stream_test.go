//go:build integration

package mesh

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// The main job: write a script and its test, run the test, drop the reader halfway, resume elsewhere.
func testResumeAnywhere(t *testing.T, m *meshtest.Mesh, id string) {
	ctx := testkit.Context(t)
	testkit.Must(t, m.WriteFile(ctx, id, "src/square.sh", []byte("echo $(($1 * $1))\n")))
	testkit.Must(t, m.WriteFile(ctx, id, "test.sh", []byte(`set -e
for n in 1 2 3 4 5 6; do
	[ "$(sh src/square.sh $n)" = "$((n * n))" ]
	echo "ok $n"
	[ $n != 3 ] || `+meshtest.Gate(`"$1"`)+`
done
echo passed >&2
`)))
	readers := m.Readers()
	names := slices.Sorted(maps.Keys(readers))
	for i, first := range names {
		second := names[(i+1)%len(names)]
		run := m.Start(t, id, prompt("sh test.sh "+first))
		var seen meshtest.Transcript
		seen.Read(t, readers[first], run, func(tr meshtest.Transcript) bool { return strings.Contains(tr.Text(), "ok 3") })
		m.Shell(t, id, "touch "+first)
		seen.Read(t, readers[second], run, nil)

		testkit.Equal(t, first+" then "+second, seen, m.Stored(t, run))
		testkit.Equal(t, "output", seen.Text()+seen.Stderr(), "ok 1\nok 2\nok 3\nok 4\nok 5\nok 6\npassed\n")
		testkit.Equal(t, "success", seen.Result(t).Success, true)
		testkit.Must(t, readers[first](ctx, run, seen.Cursor(), nil)) // Nothing comes after the end, and nothing hangs.
	}
}

func testBadCursors(t *testing.T, m *meshtest.Mesh, id string) {
	run := m.Start(t, id, prompt("echo up; sleep 600"))
	tag, _, _ := contract.ParseEventID(m.ReadUntil(t, run, "up").Cursor())
	other, _ := m.Finish(t, m.Start(t, id, prompt("true")))
	for name, read := range m.Readers() {
		t.Run(name, func(t *testing.T) {
			for _, cursor := range []string{"1", tag + ":999", other[0].ID} {
				testkit.Refused(t, read(testkit.Context(t), run, cursor, nil), contract.CursorInvalid)
			}
			for _, run := range []string{"run_" + strings.Repeat("a", 32), "*", id} {
				testkit.Refused(t, read(testkit.Context(t), run, "", nil), contract.NotFound)
			}
		})
	}
}

// Accents, CJK and emoji arrive one byte at a time on both streams.
func testBytewiseText(t *testing.T, m *meshtest.Mesh, id string) {
	const sent, want = "é東🚀\r\n\x00|\xff|\xe6\x9d|\xf0\x9f", "é東🚀\r\n\x00|\ufffd|\ufffd\ufffd|\ufffd\ufffd"
	var script strings.Builder
	for _, b := range []byte(sent) {
		// The pause makes each byte a read of its own.
		fmt.Fprintf(&script, `printf '\%03o'; printf '\%03[1]o' >&2; sleep 0.01;`, b)
	}
	run := m.Start(t, id, prompt(script.String()))
	var live meshtest.Transcript
	live.Read(t, m.Readers()["SSE"], run, nil)
	replayed, result := m.Finish(t, run)
	got := []string{live.Text(), live.Stderr(), replayed.Text(), replayed.Stderr(), result.Text}
	testkit.Equal(t, "text", got, slices.Repeat([]string{want}, 5))
	testkit.Equal(t, "status", result.Status, contract.TurnCompleted)
}

func testLiveSubject(t *testing.T, m *meshtest.Mesh, id string) {
	live, err := m.Conn.SubscribeSync(events.TurnSubject(m.Tenant, "*"))
	testkit.Must(t, err)
	defer live.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	// Live delivery is best effort: on a cluster a new subscription takes a moment to be known everywhere.
	testkit.Eventually(t, "a whole turn has come live", func() bool {
		run := m.Start(t, id, prompt("echo live"))
		log, _ := m.Finish(t, run)
		testkit.Must(t, m.Conn.Flush())
		var seen meshtest.Transcript
		for pending, _, _ := live.Pending(); pending > 0; pending-- {
			msg, err := live.NextMsg(testkit.Timeout)
			testkit.Must(t, err)
			if msg.Subject == events.TurnSubject(m.Tenant, run) {
				seen = append(seen, meshtest.EventsIn(t, msg.Data)...)
			}
		}
		return len(seen) == len(log) && seen.Text() == "live\n" && seen.Result(t).Success
	})
}
