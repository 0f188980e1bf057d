package local_test

import (
	"bytes"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"

	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

// A filter is inherited, so the supervisor's threads stand for every command, terminal and service that they start.
func TestEveryThreadHasTheFilter(t *testing.T) {
	t.Parallel()
	status, err := os.ReadFile("/proc/self/status")
	testkit.Must(t, err)
	outside, err := strconv.Atoi(string(regexp.MustCompile(`Seccomp_filters:\s+(\d+)`).FindSubmatch(status)[1]))
	testkit.Must(t, err)
	claims := map[string]string{"every thread has one filter more than the worker": fmt.Sprintf(`
		for status in /proc/1/task/*/status /proc/self/status; do
			while read -r name count && [ "$name" != Seccomp_filters: ]; do :; done <"$status"
			[ "$count" = %d ] || exit
		done`, outside+1)}

	b := confined(t)
	b.holds(t, claims)
	b.wake(t, lasting(2))
	b.holds(t, claims)

	testkit.Must(t, b.LoadImage(testkit.Context(t), imageDigest, bytes.NewReader(shellImage(t))))
	onImage := spec()
	onImage.Input.Workspace.Image = imageDigest
	create(t, b.Provider, b.dir, onImage).holds(t, claims)
}
