//go:build e2e

package snapshot

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/snapshot/blob"
	"github.com/agentmesh/agentmesh/internal/testutil/s3test"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestE2ESnapshotsInS3(t *testing.T) {
	t.Parallel()
	server := s3test.Start(t)
	w, box := newWorld(t), newSandbox(t)
	open := func(url, secret string) *Store {
		variables := map[string]string{"AWS_ACCESS_KEY_ID": s3test.AccessKey, "AWS_SECRET_ACCESS_KEY": secret}
		config, err := blob.ParseS3(url, func(name string) string { return variables[name] })
		testkit.Must(t, err)
		store := w.open(w.js, blob.NewS3(config))
		t.Cleanup(store.Close)
		return store
	}
	process := func() *Store { return open(server.URL(), s3test.SecretKey) }
	mustBe(t, open(server.URL(), "wrong").Join(w.ctx), blob.ErrRefused)
	mustBe(t, open(server.URL(), "").Join(w.ctx), blob.ErrRefused)
	store := process()
	testkit.Must(t, store.Join(w.ctx))
	packsOf := func(timeline Timeline) []string {
		packs, err := store.blobs.List(w.ctx, timeline.name)
		testkit.Must(t, err)
		return packs
	}

	box.write("workspace/large", noise(1, 10<<20))
	box.write("home/small", "one")
	env := store.Of(tenant, "env")
	w.take(env, box)
	box.write("home/small", "two")
	snapshot, fork := w.take(env, box), process().Of(tenant, "fork")
	testkit.Must(t, errors.Join(fork.Share(w.ctx, env, snapshot.ID, true), env.Delete(w.ctx), fork.Check(w.ctx)))
	testkit.Equal(t, "files", w.restored(fork, snapshot.ID).describe(), box.describe())

	damaged := packsOf(env)[0]
	testkit.Must(t, store.blobs.Put(w.ctx, damaged, []byte("cut short")))
	mustBe(t, fork.Check(w.ctx), ErrDamaged)
	testkit.Must(t, errors.Join(store.blobs.Delete(w.ctx, damaged), store.blobs.Delete(w.ctx, damaged)))
	mustBe(t, fork.Check(w.ctx), ErrDamaged)
	testkit.Must(t, fork.Delete(w.ctx))
	testkit.Equal(t, "packs", append(packsOf(env), packsOf(fork)...), nil)

	last := store.Of(tenant, "last")
	snapshot = w.take(last, box)
	server.Stop()
	testkit.Must(t, process().Join(w.ctx))
	testkit.Equal(t, "the snapshot of unchanged files while the store is away", w.take(last, box), snapshot)
	box.write("home/small", "three")
	_, err := last.Take(w.ctx, box.files(), Taking{})
	testkit.Refused(t, err, contract.Unavailable)
	testkit.Equal(t, "snapshots", w.ids(last), []string{snapshot.ID})
}

// Each transaction rewrites all rows with the next number, and then prints it.
const transaction = "begin; update t set n = n + 1, filler = randomblob(3000); commit; select max(n) from t;\n"

func TestE2EADatabaseOpensFromASnapshotThatWasTakenWhileItWasWritten(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"delete", "wal"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			w, box := newWorld(t), newSandbox(t)
			writer := exec.CommandContext(w.ctx, "sqlite3", "-batch", box.path("home/state"))
			input, inputErr := writer.StdinPipe()
			output, outputErr := writer.StdoutPipe()
			testkit.Must(t, errors.Join(inputErr, outputErr, writer.Start()))
			defer writer.Wait() //nolint:errcheck // Its work has been checked by then.
			defer input.Close()
			lines, committed := bufio.NewScanner(output), 0
			await := func(count int) {
				for range count {
					testkit.Equal(t, "whether sqlite3 answers", lines.Scan(), true)
					committed, _ = strconv.Atoi(lines.Text())
				}
			}
			send := func(text string) {
				_, err := io.WriteString(input, text)
				testkit.Must(t, err)
			}
			send("pragma journal_mode = " + mode + "; pragma wal_autocheckpoint = 250; create table t(n, filler);" +
				"insert into t select 0, '' from generate_series(1, 100);\n" + transaction)
			await(3)

			timeline := w.process().Of(tenant, "env")
			for range 8 {
				const burst = 10
				box.beforeRead = func(bool) {
					send(strings.Repeat(transaction, burst))
					box.beforeRead = nil
				}
				least, id := committed, w.take(timeline, box).ID
				await(burst)
				query := fmt.Sprintf("pragma integrity_check; select min(n) = max(n) and min(n) >= %d from t", least)
				copied := w.restored(timeline, id)
				answer, err := exec.CommandContext(w.ctx, "sqlite3", copied.path("home/state"), query).CombinedOutput()
				testkit.Equal(t, "what the copy says", string(answer), "ok\n1\n")
				testkit.Must(t, err)
				send(transaction)
				await(1)
			}
		})
	}
}
