//go:build e2e && linux

package programs

import (
	"crypto/sha256"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// It is not parallel, since each copy must end within one wait's timeout.
func TestE2EGibibyteInBoundedMemory(t *testing.T) {
	const size, limitMB = 1 << 30, 150
	d := startDev(t, "--no-worker")
	worker := d.startWorker(t, "adapter-worker", d.dir, "--lease", "30s")
	bridge := start(t, command(t, d.info.ServiceEnv, "bridge", "--http-port", "0"))
	id, dir := d.NewEnvironment(t), t.TempDir()
	access := []string{"--url", bridge.find(t, `(http://[\d.]+:\d+)`), "--token", d.Token}
	file, err := os.Create(filepath.Join(dir, "sent"))
	testkit.Must(t, err)
	sent, received := sha256.New(), sha256.New()
	_, err = io.CopyN(io.MultiWriter(file, sent), rand.NewChaCha8([32]byte{}), size)
	testkit.Must(t, err)
	testkit.Must(t, file.Close())

	peaks := map[string]int{}
	for _, args := range [][]string{{"cp", file.Name(), id + ":big"}, {"cp", id + ":big", file.Name()}} {
		began := time.Now()
		p, _ := d.onTerminal(t, append(args, access...)...)
		// The figure that an ended process leaves would include the memory of this one, from which it was forked.
		testkit.Eventually(t, "the copy has ended", func() bool {
			select {
			case <-p.ended:
				return true
			default:
				peaks["cp"] = max(peaks["cp"], p.peakMB())
				return false
			}
		})
		testkit.Equal(t, "exit status", p.wait(t), 0)
		testkit.Equal(t, "a progress bar was shown", strings.Contains(p.stdout.String(), "of 1.0 GiB"), true)
		t.Logf("%s took %v", args[1], time.Since(began))
	}
	file, err = os.Open(file.Name())
	testkit.Must(t, err)
	defer file.Close()
	_, err = io.Copy(received, file)
	testkit.Must(t, err)
	testkit.Equal(t, "the content", received.Sum(nil), sent.Sum(nil))
	peaks["bridge"], peaks["worker"] = bridge.peakMB(), worker.peakMB()
	t.Logf("peaks in MB: %v; NATS, with the coordinator: %d", peaks, d.peakMB())
	for name, peak := range peaks {
		if peak == 0 || peak > limitMB {
			t.Errorf("the %s peaked at %d MB", name, peak)
		}
	}
}
