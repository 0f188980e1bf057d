//go:build integration || e2e

package programs

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/natsx/embedded"
	"github.com/agentmesh/agentmesh/internal/testutil/sandboxtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// filesWith returns the files below a directory that hold a text.
func filesWith(t *testing.T, dir, text string) (found []string) {
	t.Helper()
	testkit.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		var content []byte
		if err == nil && entry.Type().IsRegular() {
			content, err = os.ReadFile(path)
		}
		if bytes.Contains(content, []byte(text)) {
			found = append(found, path)
		}
		if path != dir && errors.Is(err, fs.ErrNotExist) {
			return nil // A server that runs renames and removes files meanwhile.
		}
		return err
	}))
	return found
}

func TestStoreOfDevIsEncrypted(t *testing.T) {
	t.Parallel()
	const word = "marmalade"
	d := startDev(t)
	create := []byte(`{"input":{"idempotencyKey":"k","name":"` + word + `"}}`)
	_, err := d.Conn.Request(events.SubmitSubject(d.Tenant, events.EnvCreate), create, testkit.Timeout)
	testkit.Must(t, err)
	d.expect(t, 0, "env", "create", "--key", "k", "--name", word)
	testkit.Equal(t, "the output", d.expect(t, 0, "run", "k", "echo "+word).stdout.String(), word+"\n")
	d.stop(t)
	testkit.Equal(t, "files with the word", filesWith(t, filepath.Join(d.dir, "jetstream"), word), nil)

	keyFile := filepath.Join(d.dir, "store.key")
	key, err := os.ReadFile(keyFile)
	testkit.Must(t, err)
	for _, wrong := range []string{"", "another key"} {
		testkit.Must(t, os.WriteFile(keyFile, []byte(wrong), 0o600))
		cmd := command(t, nil, "agentmesh", "dev", "--data", d.dir, "--nats-port", "0", "--http-port", "0")
		refused := start(t, cmd).awaitOutput(t, keyFile)
		testkit.Equal(t, "exit status", refused.wait(t), 1)
	}
	// As an editor on Windows would save it.
	testkit.Must(t, os.WriteFile(keyFile, fmt.Appendf(nil, "\ufeff%s\r\n", bytes.TrimSpace(key)), 0o600))
	d.run(t)
	d.expect(t, 0, "env", "get", "k")
}

// firstFormat returns a dev mesh, not yet running, on the data directory of the first stored format.
func firstFormat(t *testing.T) *devMesh {
	d := &devMesh{dir: sandboxtest.Dir(t)}
	archive, err := zip.OpenReader("testdata/format-1.zip")
	testkit.Must(t, err)
	defer archive.Close()
	testkit.Must(t, os.CopyFS(d.dir, archive))
	return d
}

var keepForever = []string{"--key-retention", "876000h", "--log-retention", "876000h"}

func TestPlainStoreIsConvertedThoughThatIsInterrupted(t *testing.T) {
	t.Parallel()
	const output = "one é"
	d := firstFormat(t)
	if len(filesWith(t, d.dir, output)) == 0 {
		t.Fatal("the fixture's log is not plain text")
	}
	for _, stream := range []string{"AGENTMESH_EVENTS", "KV_agentmesh_records"} {
		args := append([]string{"dev", "--data", d.dir, "--nats-port", "0", "--http-port", "0"}, keepForever...)
		converting := start(t, command(t, nil, "agentmesh", args...))
		testkit.Eventually(t, "the copy has reached "+stream, func() bool {
			_, err := os.Stat(filepath.Join(d.dir, "encrypting/jetstream/MESH/streams", stream))
			return err == nil || converting.stdout.String() != "" // It may be quicker than this loop.
		})
		converting.kill(t)
	}
	d.run(t, keepForever...)
	run := regexp.MustCompile(`run_\w+`).FindString(d.expect(t, 0, "turns", "kept").stdout.String())
	testkit.Equal(t, "the log", d.expect(t, 3, "tail", run).stdout.String(), output+"\ntwo\n")
	d.stop(t)
	testkit.Equal(t, "files with the output", filesWith(t, d.dir, output), nil)
}

func TestTakenPortIsRefusedBeforeTheStoreIsConverted(t *testing.T) {
	t.Parallel()
	d, port := firstFormat(t), fmt.Sprint(testkit.ReservePort(t))
	rival, err := net.Listen("tcp", "127.0.0.1:"+port)
	testkit.Must(t, err)
	defer rival.Close()
	refused := start(t, command(t, nil, "agentmesh", "dev", "--data", d.dir, "--nats-port", port, "--http-port", "0"))
	testkit.Equal(t, "exit status", refused.awaitOutput(t, "choose another port with --nats-port").wait(t), 1)
	testkit.Equal(t, "the store is encrypted", embedded.Encrypted(d.dir), false)
}

func TestDevStartsAfterACrashWhileAStreamWasBeingMade(t *testing.T) {
	t.Parallel()
	d := firstFormat(t)
	for range 2 { // The store is plain the first time, and encrypted the second.
		unborn := filepath.Join(d.dir, "jetstream/MESH/streams/OBJ_unborn/msgs")
		testkit.Must(t, os.MkdirAll(unborn, 0o700))
		testkit.Must(t, os.WriteFile(filepath.Join(unborn, "1.blk"), nil, 0o600))
		d.run(t, keepForever...)
		d.expect(t, 0, "turns", "kept")
		d.stop(t)
	}
	// A crash between the two files of a stream's settings leaves a checksum that does not match.
	checksum := filepath.Join(d.dir, "jetstream/MESH/streams/KV_agentmesh_records/meta.sum")
	testkit.Must(t, os.WriteFile(checksum, []byte("0123456789abcdef"), 0o600))
	d.run(t, keepForever...)
	d.expect(t, 0, "turns", "kept")
}

// It follows the changelog, on a cluster whose files are as the first release wrote them.
func TestClusterIsEncryptedNodeByNode(t *testing.T) {
	t.Parallel()
	const word = "marmalade"
	d := newDeployment(t, 3)
	for i, node := range d.nodes {
		node.kill(t)
		conf := fmt.Sprintf("%s/nats/node-%d.conf", d.dir, i+1)
		text, err := os.ReadFile(conf)
		testkit.Must(t, err)
		testkit.Must(t, os.WriteFile(conf, regexp.MustCompile(`(?m)^  (key|cipher): .*\n`).ReplaceAll(text, nil), 0o600))
	}
	testkit.Must(t, os.Remove(d.dir+"/operator/store.key"))
	testkit.Must(t, os.RemoveAll(d.dir+"/data"))
	d.startNodes(t, 3)
	d.startRoles(t)
	acme := sourced(t, d.operate(t, "tenant", "add", "acme"))
	id := agentmesh(t, acme, 0, "env", "create", "--key", "k")
	turn := []string{"run", "k", "--turn-id", "t", "echo ran >> runs; echo " + word}
	agentmesh(t, acme, 0, turn...)
	if len(filesWith(t, d.dir+"/data/node-1/jetstream/MESH", word))+len(filesWith(t, d.dir+"/data/node-2/jetstream/MESH", word)) == 0 {
		t.Fatal("the stores are not plain")
	}

	start(t, command(t, nil, "agentmesh", "init", d.dir)).awaitOutput(t, "Convert one at a time").wait(t)
	for i := range d.nodes {
		d.nodes[i].stop(t)
		testkit.Must(t, os.RemoveAll(fmt.Sprintf("%s/data/node-%d", d.dir, i+1)))
		conf, monitor := fmt.Sprintf("%s/nats/node-%d.conf", d.dir, i+1), fmt.Sprint(testkit.ReservePort(t))
		d.nodes[i] = start(t, command(t, nil, "nats-server", "-c", conf, "--http_port", monitor))
		d.nodes[i].awaitHealthy(t)
	}
	testkit.Equal(t, "the key's environment", agentmesh(t, acme, 0, "env", "create", "--key", "k"), id)
	got := agentmesh(t, acme, 0, turn...) + agentmesh(t, acme, 0, "env", "read", "k", "runs")
	testkit.Equal(t, "the turn and its runs", got, word+"\nran\n")
	for _, node := range d.nodes {
		node.kill(t)
	}
	testkit.Equal(t, "files with the word", filesWith(t, d.dir+"/data", word), nil)
}

// awaitHealthy waits until a node's monitoring port says that it is current in every stream.
func (p *process) awaitHealthy(t *testing.T) {
	address := p.awaitOutput(t, "Server is ready").find(t, `http monitor on (\S+)`)
	testkit.Eventually(t, "the node is current", func() bool {
		response, err := http.Get("http://" + address + "/healthz")
		testkit.Must(t, err)
		defer response.Body.Close()
		return response.StatusCode == http.StatusOK
	})
}
