// Package s3test gives end-to-end tests a real S3-compatible store: SeaweedFS, on loopback.
package s3test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7/pkg/signer"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// The store's only bucket, and its only credentials.
const (
	Bucket    = "snapshots"
	AccessKey = "tester"
	SecretKey = "the-secret-of-the-tests"
)

const identities = `{"identities": [{"name": "tester", "actions": ["Admin", "Read", "Write", "List"],
	"credentials": [{"accessKey": "` + AccessKey + `", "secretKey": "` + SecretKey + `"}]}]}`

// Server is a running store.
type Server struct {
	// Endpoint is its URL.
	Endpoint string
	// Stop kills it before the test ends.
	Stop func()
}

// Start runs the program weed from PATH until the test ends, and returns once the bucket takes objects.
func Start(t testing.TB) Server {
	t.Helper()
	program, err := exec.LookPath("weed")
	if err != nil {
		t.Fatal("SeaweedFS's weed is not on PATH; make test-e2e installs it")
	}
	dir := t.TempDir()
	testkit.Must(t, os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600))
	// By default it listens on the machine's own address, and on fixed ports.
	arguments := []string{
		"-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1",
		"-master.telemetry=false", "-master.peers=none", "-volume.max=8", "-volume.minFreeSpace=0",
		"-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock",
	}
	var server Server
	for _, part := range []string{"master", "volume", "filer", "s3"} {
		port := testkit.ReservePort(t, 1)
		arguments = append(arguments, fmt.Sprintf("-%s.port=%d", part, port), fmt.Sprintf("-%s.port.grpc=%d", part, port+1))
		server.Endpoint = fmt.Sprint("http://127.0.0.1:", port) // The last is the one for S3.
		// No flag moves these sockets.
		t.Cleanup(func() { os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", part, port+1)) })
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	testkit.Must(t, err)
	command := exec.Command(program, arguments...)
	command.Dir, command.Stderr = dir, log
	// A new master waits some seconds before it makes a second volume, so a bucket gets only one.
	command.Env = []string{"HOME=" + dir, "TMPDIR=" + dir, "WEED_MASTER_VOLUME_GROWTH_COPY_1=1"}
	testkit.Must(t, command.Start())
	server.Stop = sync.OnceFunc(func() {
		_ = command.Process.Kill() // It may have ended.
		_ = command.Wait()         // It was killed.
		log.Close()
	})
	t.Cleanup(func() {
		server.Stop()
		if said, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("SeaweedFS said:\n%s", said[max(len(said)-4000, 0):])
		}
	})
	testkit.Eventually(t, "SeaweedFS has made the bucket", func() bool { return server.put(Bucket, "") })
	// After its first object, this version takes no other until it has run for 15 s.
	for range 2 {
		testkit.Eventually(t, "SeaweedFS takes an object", func() bool { return server.put(Bucket+"/ready", "ready") })
	}
	return server
}

// URL returns what --blob-url takes.
func (s Server) URL() string { return "s3://" + Bucket + "/some/prefix?endpoint=" + s.Endpoint }

func (s Server) put(path, body string) bool {
	request, _ := http.NewRequest(http.MethodPut, s.Endpoint+"/"+path, strings.NewReader(body)) // The URL is valid.
	request.Close = true
	request.Header.Set("X-Amz-Content-Sha256", "UNSIGNED-PAYLOAD")
	reply, err := (&http.Client{Timeout: 2 * time.Second}).Do(signer.SignV4(*request, AccessKey, SecretKey, "", "us-east-1"))
	if err != nil {
		return false
	}
	reply.Body.Close()
	return reply.StatusCode == http.StatusOK || reply.StatusCode == http.StatusConflict
}
