//go:build integration

package mesh

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func download(t *testing.T, u meshtest.User, id, path string) (contract.FileInfo, []byte) {
	t.Helper()
	info, content, err := u.Download(testkit.Context(t), id, path)
	testkit.Must(t, err)
	defer content.Close()
	data, err := io.ReadAll(content)
	testkit.Must(t, err)
	return info, data
}

func tarOf(t *testing.T, headers ...tar.Header) io.Reader {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, header := range headers {
		testkit.Must(t, w.WriteHeader(&header))
	}
	testkit.Must(t, w.Close())
	return &out
}

func TestFilesAndFoldersRoundTrip(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	id := m.NewEnvironment(t)
	modified := time.Unix(1e9, 123456789).UTC()
	for _, size := range []int{0, 1, 5<<20 + 1} {
		content, path := make([]byte, size), fmt.Sprintf("new/a & b?%%/é %d", size)
		rand.Read(content)
		testkit.Must(t, m.Upload(ctx, id, contract.Upload{Path: path, Mode: new(0o640), ModTime: modified}, bytes.NewReader(content)))
		info, got := download(t, m.User, id, path)
		testkit.Equal(t, "info", info, contract.FileInfo{Mode: 0o640, ModTime: modified, Bytes: int64(size)})
		testkit.Equal(t, "content", sha256.Sum256(got), sha256.Sum256(content))
	}
	m.Shell(t, id, "ln -s nowhere new/link; mkdir new/empty")
	info, packed := download(t, m.User, id, "new")
	testkit.Equal(t, "whether it is a folder", info.Folder, true)
	testkit.Must(t, m.Upload(ctx, id, contract.Upload{Path: "copy/of", Unpack: true}, bytes.NewBuffer(packed)))
	const survey = `; find . | sort; readlink link; cat a*/* | cksum`
	testkit.Equal(t, "the copy", m.Shell(t, id, "cd copy/of"+survey), m.Shell(t, id, "cd new"+survey))
	testkit.Eventually(t, "no transfer is left in the store", func() bool { return m.ObjectBytes(t) == 0 })
}

func TestUploadThatBreaksOffChangesNothing(t *testing.T) {
	t.Parallel()
	m, broken := meshtest.Start(t), errors.New("broken")
	id := m.NewEnvironment(t)
	m.Shell(t, id, "echo old > f")
	content := io.MultiReader(bytes.NewReader(make([]byte, 3<<20)), iotest.ErrReader(broken))
	err := m.Upload(testkit.Context(t), id, contract.Upload{Path: "f"}, content)
	if !errors.Is(err, broken) {
		t.Fatal(err)
	}
	testkit.Eventually(t, "no transfer is left in the store", func() bool { return m.ObjectBytes(t) == 0 })
	testkit.Equal(t, "the workspace", m.Shell(t, id, "ls -A; cat f"), "f\nold\n")
}

func TestTransferRefusals(t *testing.T) {
	t.Parallel()
	m, ctx := meshtest.Start(t), testkit.Context(t)
	id, outside := m.NewEnvironment(t), t.TempDir()
	m.Shell(t, id, "mkdir folder; mkfifo pipe; echo 12345 > file; ln -s "+outside+" out")
	for name, c := range map[string]struct {
		upload  contract.Upload
		content io.Reader
	}{
		"a path above the workspace": {contract.Upload{Path: "../f"}, strings.NewReader("x")},
		"a path through a link":      {contract.Upload{Path: "out/f"}, strings.NewReader("x")},
		"a file over a folder":       {contract.Upload{Path: "folder"}, strings.NewReader("x")},
		"what is no archive":         {contract.Upload{Path: "d", Unpack: true}, strings.NewReader(strings.Repeat("text", 500))},
		"an entry above the folder":  {contract.Upload{Path: "d", Unpack: true}, tarOf(t, tar.Header{Name: "../f"})},
		"an entry through a link": {
			contract.Upload{Path: "d", Unpack: true},
			tarOf(t, tar.Header{Name: "l", Typeflag: tar.TypeSymlink, Linkname: outside}, tar.Header{Name: "l/f"}),
		},
	} {
		t.Run(name, func(t *testing.T) {
			testkit.Refused(t, m.Upload(ctx, id, c.upload, c.content), contract.InvalidArgument)
		})
	}
	written, err := os.ReadDir(outside)
	testkit.Must(t, err)
	testkit.Equal(t, "files outside", len(written), 0)

	for query, want := range map[string]int{
		"path=missing": 404, "path=pipe": 400, "": 400, "path=file&maxBytes=5": 413,
		"path=file&maxBytes=6": 200, "path=file&maxBytes=x": 400,
	} {
		status, body := m.HTTP(t, http.MethodGet, "/v1/environments/"+id+"/files?"+query, "")
		testkit.Equal(t, query+": "+body, status, want)
	}
	other := m.As(t, natstest.OtherTenant)
	_, _, err = other.Download(ctx, id, "file")
	testkit.Refused(t, err, contract.NotFound)
	testkit.Refused(t, other.Upload(ctx, id, contract.Upload{Path: "file"}, strings.NewReader("x")), contract.NotFound)
}

func TestUploadPastTheLimitIsRefusedBeforeItIsSent(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	huge := io.NewSectionReader(strings.NewReader(""), 0, contract.MaxTransferBytes+1) // Reading it would fail.
	testkit.Refused(t, m.Upload(testkit.Context(t), m.NewEnvironment(t), contract.Upload{Path: "f"}, huge), contract.TooLarge)
}
