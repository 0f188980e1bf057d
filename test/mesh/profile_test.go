//go:build integration

package mesh

import (
	"encoding/json"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestProfiles(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)
	put := func(t *testing.T, name, profile string) contract.StoredProfile {
		t.Helper()
		stored, err := m.PutProfileJSON(t.Context(), name, json.RawMessage(profile))
		testkit.Must(t, err)
		return stored
	}
	withFile := func(content string) string {
		return `{"resources":{"files":[{"path":"bin/-it's","executable":true,
			"resource":{"kind":"inline","name":"n","content":"` + content + `"}}]}}`
	}

	t.Run("they are stored as sent, for their own tenant", func(t *testing.T) {
		stored := put(t, "a.* >", `{"tags":[],"name":"","description":null}`)
		digest, _ := contract.Digest([]byte(`{"name":"","tags":[]}`))
		testkit.Equal(t, "digest", stored.Digest, digest)
		got, err := m.Profile(t.Context(), "a.* >")
		testkit.Must(t, err)
		testkit.Equal(t, "profile", string(got.Profile), `{"tags":[],"name":""}`)
		list, err := m.Profiles(t.Context())
		testkit.Must(t, err)
		testkit.Equal(t, "list", list, []contract.StoredProfile{stored})
		_, err = m.As(t, natstest.OtherTenant).Profile(t.Context(), "a.* >")
		testkit.Refused(t, err, contract.NotFound)
	})

	t.Run("a name is resolved once", func(t *testing.T) {
		request := keyed(t, `,"profile":"p","workspace":{"cwd":{"base":"repository","path":"./bin/"}}`)
		_, err := m.SendCreate(t, request)
		testkit.Equal(t, "field", testkit.Refused(t, err, contract.NotFound).Field, "input.profile")
		put(t, "p", withFile(`echo first %s \\\\ '$0' #\u0000`))
		created, err := m.SendCreate(t, request)
		testkit.Must(t, err)
		testkit.Must(t, m.DeleteProfile(t.Context(), "p"))
		replayed, err := m.SendCreate(t, request)
		testkit.Must(t, err)
		id := replayed.Environment.ID
		testkit.Equal(t, "id", id, created.Environment.ID)
		content, err := m.ReadFile(t.Context(), id, "bin/-it's")
		testkit.Must(t, err)
		testkit.Equal(t, "content", string(content), "echo first %s \\\\ '$0' #\x00")
		_, result := m.Finish(t, m.Start(t, id, prompt(`test -x ./-it* && basename "$PWD"`)))
		testkit.Equal(t, "where a turn and an exec start", result.Text+m.Shell(t, id, `basename "$PWD"`), "bin\nbin\n")
	})

	t.Run("validation", func(t *testing.T) {
		put(t, "stored", `{"tools":{"bash":false}}`)
		for _, c := range []struct {
			profile string
			want    []string
		}{
			{withFile("x"), nil},
			{`"missing"`, []string{"error not_found "}},
			{`"stored"`, []string{"error unsupported tools"}},
			{`{"tols":{}}`, []string{"error invalid_argument tols"}},
			{`7`, []string{"error invalid_argument "}},
			{`{"tools":{"a":true},"hooks":{"x":[]}}`, []string{"error unsupported tools", "error unsupported hooks"}},
			{`{"harness":"opencode","model":{"reasoningEffort":"ultracode"}}`, []string{"error unsupported model.reasoningEffort"}},
			{
				`{"harness":"opencode","mcp":{"s":{"command":"s","args":[{"kind":"secret-ref","key":"K"}]}}}`,
				[]string{"warning failed_precondition mcp.s"},
			},
		} {
			reply, err := m.ValidateProfile(t.Context(), contract.ValidateProfileRequest{Profile: json.RawMessage(c.profile)})
			testkit.Must(t, err)
			var got []string
			for _, issue := range reply.Issues {
				got = append(got, issue.Level+" "+string(issue.Code)+" "+issue.Path)
			}
			testkit.Equal(t, c.profile, got, c.want)
			testkit.Equal(t, c.profile, reply.OK, c.want == nil || c.want[0][0] == 'w')
		}
	})
}
