//go:build integration

package mesh

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func attachmentsPath(id string) string { return "/v1/environments/" + id + "/attachments" }

func attachmentPath(id string, part contract.Part) string {
	return attachmentsPath(id) + "/" + strings.TrimPrefix(part.URL, contract.AttachmentScheme)
}

func withFiles(text string, files ...contract.Part) contract.TurnInput {
	return contract.TurnInput{Parts: append([]contract.Part{{Type: "text", Text: text}}, files...)}
}

// beginUpload sends the head of an upload that states a length, and none of its body.
func beginUpload(t *testing.T, u meshtest.User, id string, length int) (conn net.Conn, status func() int) {
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(u.HTTPURL, "http://"))
	testkit.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	const head = "PUT %s HTTP/1.1\r\nHost: bridge\r\nAuthorization: Bearer %s\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n"
	_, err = fmt.Fprintf(conn, head, attachmentsPath(id), u.Token, length)
	testkit.Must(t, err)
	replies := bufio.NewReader(conn)
	return conn, func() int {
		response, err := http.ReadResponse(replies, nil)
		testkit.Must(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
}

func TestAttachments(t *testing.T) {
	t.Parallel()
	m, ctx := agentMesh(t), testkit.Context(t)
	m.User = m.As(t, m.Tenant) // This one has the bridge's URL.
	m.StartWorker(t, m.Provider)
	id, other := agentEnvironment(t, m, ""), agentEnvironment(t, m, "")
	content := meshtest.Noise(contract.MaxAttachmentBytes)
	largest := meshtest.Attach(t, m.User, id, "largest.bin", content)
	note := meshtest.Attach(t, m.User, id, "note.html", []byte("<script>1</script>"))

	t.Run("a retry gives the same part, and stores nothing", func(t *testing.T) {
		before := m.ObjectBytes(t)
		parts, _ := race(4, func(int) (contract.Part, error) {
			return m.AttachFile(ctx, id, "note.html", "", strings.NewReader("<script>1</script>"))
		})
		testkit.Equal(t, "parts", parts, slices.Repeat([]contract.Part{note}, 4))
		testkit.Equal(t, "stored bytes", m.ObjectBytes(t), before)
	})

	t.Run("the agent gets the files, and no diff shows them", func(t *testing.T) {
		m.Shell(t, id, "git init -q")
		small := contract.Part{Type: "file", Filename: "small.bin", URL: "data:;base64,AP8="}
		const script = "sh cat .agentmesh/*/*/largest.bin .agentmesh/*/*/small.bin | sha256sum; git status -s"
		run := m.Start(t, id, withFiles(script, largest, small))
		_, result := m.Finish(t, run)
		testkit.Equal(t, "text", result.Text, fmt.Sprintf("%x  -\n", sha256.Sum256(append(content, 0, 255))))
		diff, err := m.Diff(ctx, contract.DiffRequest{EnvironmentID: id, RunID: run})
		testkit.Must(t, err)
		testkit.Equal(t, "changed files", len(diff.Files), 0)

		_, err = m.Restore(ctx, contract.RestoreRequest{EnvironmentID: id, BeforeRunID: run})
		testkit.Must(t, err)
		_, result = m.Finish(t, m.Start(t, id, withFiles("sh ls .agentmesh/*/*", note)))
		testkit.Equal(t, "after a restore", result.Text, "note.html\n")
	})

	t.Run("the client uploads a data URL that is too large", func(t *testing.T) {
		encoded := base64.StdEncoding.EncodeToString(meshtest.PNG(t, 340))
		turn := withFiles("blocks", contract.Part{Type: "image", URL: "data:image/png;base64," + encoded})
		turn.TurnID = "pasted"
		run := m.Start(t, id, turn)
		testkit.Equal(t, "a replay", m.Start(t, id, turn), run)
		log, _ := m.Finish(t, run)
		contains(t, log.Text(), encoded)
	})

	t.Run("a turn is refused at once", func(t *testing.T) {
		_, err := m.StartTurn(ctx, other, withFiles("", note))
		testkit.Equal(t, "another environment's", testkit.Refused(t, err, contract.NotFound).Field, "turn.parts[1].url")
		_, err = m.StartTurn(ctx, id, withFiles("", contract.Part{Type: "file", URL: "attachment:../x"}))
		testkit.Equal(t, "a malformed URL", testkit.Refused(t, err, contract.InvalidArgument).Field, "turn.parts[1].url")
		for part, count := range map[contract.Part]int{largest: 6, note: contract.MaxTurnAttachments + 1} {
			_, err = m.StartTurn(ctx, id, withFiles("", slices.Repeat([]contract.Part{part}, count)...))
			testkit.Equal(t, "too much", testkit.Refused(t, err, contract.TooLarge).Field, "turn.parts")
		}
	})

	t.Run("an upload past the limit is refused, and leaves nothing", func(t *testing.T) {
		before := m.ObjectBytes(t)
		_, status := beginUpload(t, m.User, id, contract.MaxAttachmentBytes+1)
		testkit.Equal(t, "before the body", status(), http.StatusRequestEntityTooLarge)
		unsized := io.MultiReader(bytes.NewReader(content), strings.NewReader("x"))
		request, err := http.NewRequestWithContext(ctx, http.MethodPut, m.HTTPURL+attachmentsPath(id), unsized)
		testkit.Must(t, err)
		request.Header.Set("Authorization", "Bearer "+m.Token)
		response, err := http.DefaultClient.Do(request)
		testkit.Must(t, err)
		defer response.Body.Close()
		testkit.Equal(t, "without a length", response.StatusCode, http.StatusRequestEntityTooLarge)
		testkit.Equal(t, "stored bytes", m.ObjectBytes(t), before)
	})

	t.Run("stalled uploads hold up only their own environment", func(t *testing.T) {
		var stalled []net.Conn
		for {
			conn, status := beginUpload(t, m.User, other, 10)
			if status() != http.StatusContinue {
				break
			}
			stalled = append(stalled, conn)
		}
		testkit.Equal(t, "uploads at once", len(stalled), 8)
		status, _ := m.HTTP(t, http.MethodGet, attachmentPath(id, note), "")
		testkit.Equal(t, "another environment", status, http.StatusOK)
		stalled[0].Close()
		meshtest.Attach(t, m.User, other, "", []byte("there is room again"))
	})

	t.Run("tokens", func(t *testing.T) {
		run := m.Start(t, id, withFiles("say ok", note))
		m.Finish(t, run)
		as := func(request contract.CreateTokenRequest) meshtest.User {
			created, err := m.CreateToken(ctx, request)
			testkit.Must(t, err)
			return meshtest.User{HTTPURL: m.HTTPURL, Token: created.Token}
		}
		for _, c := range []struct {
			who  string
			user meshtest.User
			// These are the statuses of an upload, a list, a download of the turn's file and of another, and a deletion.
			want string
		}{
			{"control", as(contract.CreateTokenRequest{EnvironmentID: id, Access: contract.AccessControl}), "200 200 200 404 200"},
			{"read", as(contract.CreateTokenRequest{EnvironmentID: id}), "403 200 200 404 403"},
			{"a turn's", as(contract.CreateTokenRequest{RunID: run, Access: contract.AccessControl}), "403 403 200 403 403"},
			{"another's", as(contract.CreateTokenRequest{EnvironmentID: other, Access: contract.AccessControl}), "403 403 403 403 403"},
			{"another tenant's", m.As(t, natstest.OtherTenant), "404 404 404 404 404"},
			{"none", meshtest.User{HTTPURL: m.HTTPURL}, "401 401 401 401 401"},
		} {
			status := func(method, path string) int {
				code, _ := c.user.HTTP(t, method, path, "")
				return code
			}
			absent := attachmentsPath(id) + "/" + strings.Repeat("0", 64)
			got := fmt.Sprint(status("PUT", attachmentsPath(id)), status("GET", attachmentsPath(id)),
				status("GET", attachmentPath(id, note)), status("GET", absent), status("DELETE", absent))
			testkit.Equal(t, c.who, got, c.want)
		}
	})

	t.Run("nothing wakes the environment, and all goes with it", func(t *testing.T) {
		_, err := m.Stop(ctx, id)
		testkit.Must(t, err)
		got, err := m.Attachment(ctx, id, meshtest.Attach(t, m.User, id, "", []byte("asleep")).URL)
		testkit.Must(t, err)
		env, err := m.Environment(ctx, id)
		testkit.Must(t, err)
		testkit.Equal(t, "content and status", fmt.Sprint(string(got), " ", env.Status), "asleep stopped")
		for _, id := range []string{id, other} {
			_, err = m.Destroy(ctx, id)
			testkit.Must(t, err)
		}
		testkit.Eventually(t, "the store is empty", func() bool { return m.ObjectBytes(t) == 0 })
		_, err = m.AttachFile(ctx, id, "", "", strings.NewReader("late"))
		testkit.Refused(t, err, contract.Gone)
	})
}

func TestAttachmentsCountAsStoredBytes(t *testing.T) {
	t.Parallel()
	m, ctx := limited(t, model.Limits{StoredBytes: 500_000}), testkit.Context(t)
	first, second, content := m.NewEnvironment(t), m.NewEnvironment(t), meshtest.Noise(300_000)
	attach := func(id string) error {
		_, err := m.AttachFile(ctx, id, "", "", bytes.NewReader(content))
		return err
	}
	part := meshtest.Attach(t, m.User, first, "", content)
	requireExhausted(t, attach(second))
	testkit.Must(t, m.DeleteAttachment(ctx, first, part.URL))
	testkit.Equal(t, "stored bytes", m.ObjectBytes(t), 0)

	// The upload has begun when its environment ends.
	conn, status := beginUpload(t, m.User, first, len(content))
	testkit.Equal(t, "status", status(), http.StatusContinue)
	testkit.Must(t, attach(first))
	_, err := m.Destroy(ctx, first)
	testkit.Must(t, err)
	testkit.Eventually(t, "the store is empty", func() bool { return m.ObjectBytes(t) == 0 })
	_, err = conn.Write(content)
	testkit.Must(t, err)
	testkit.Equal(t, "status and stored bytes", []int{status(), m.ObjectBytes(t)}, []int{http.StatusGone, 0})
	testkit.Must(t, attach(second))
}
