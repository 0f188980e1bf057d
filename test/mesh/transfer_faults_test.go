//go:build integration

package mesh

import (
	"archive/tar"
	"bytes"
	"net/http"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestRefusedUploadChangesNothing(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	id := m.NewEnvironment(t)
	for _, bad := range []tar.Header{{Name: "../f"}, {Name: "pipe", Typeflag: tar.TypeFifo}} {
		content := tarOf(t, tar.Header{Name: "good", Typeflag: tar.TypeDir, Mode: 0o755}, bad)
		testkit.Refused(t, m.Upload(ctx, id, contract.Upload{Path: "new", Unpack: true}, content), contract.InvalidArgument)
	}
	for _, query := range []string{"modTime=yesterday", "modTime=9999-01-01T00:00:00Z", "modTime=2020-01-01T00:00:00Z&unpack=true"} {
		status, body := m.HTTP(t, http.MethodPut, "/v1/environments/"+id+"/files?path=f&"+query, "")
		if status != http.StatusBadRequest || !strings.Contains(body, "modTime") {
			t.Errorf("%s: %d %s", query, status, body)
		}
	}
	testkit.Equal(t, "the workspace", m.Shell(t, id, "ls -A"), "")
}

// An exact environment's disk is a small tmpfs of its own.
func TestFullDiskInTheSandboxIsNamedAndLosesNothing(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	input := m.ExactInput(t)
	input.Resources.DiskMB = 2
	id := m.NewExact(t, input)
	testkit.Must(t, m.Upload(ctx, id, contract.Upload{Path: "/d/f"}, strings.NewReader("old")))

	large := bytes.Repeat([]byte("x"), 3<<20)
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	testkit.Must(t, out.WriteHeader(&tar.Header{Name: "f", Mode: 0o644, Size: int64(len(large))}))
	_, err := out.Write(large)
	testkit.Must(t, err)
	testkit.Must(t, out.Close())
	for upload, content := range map[contract.Upload][]byte{{Path: "/d/f"}: large, {Path: "/d", Unpack: true}: packed.Bytes()} {
		refusal := testkit.Refused(t, m.Upload(ctx, id, upload, bytes.NewReader(content)), contract.ResourceExhausted)
		if !strings.Contains(refusal.Message, "the sandbox's disk is full") || refusal.Retryable {
			t.Errorf("%+v: %+v", upload, refusal)
		}
		_, kept := download(t, m.User, id, "/d/f")
		testkit.Equal(t, "bytes of the old file", len(kept), len("old"))
	}
	testkit.Must(t, m.Upload(ctx, id, contract.Upload{Path: "/d/fits"}, bytes.NewReader(large[:1<<20])))
}
