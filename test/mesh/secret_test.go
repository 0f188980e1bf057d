//go:build integration

package mesh

import (
	"errors"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/testutil/meshtest"
	"github.com/agentmesh/agentmesh/internal/testutil/natstest"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func putSecret(t *testing.T, u meshtest.User, name, value string) {
	t.Helper()
	_, err := u.PutSecret(t.Context(), name, value)
	testkit.Must(t, err)
}

func secretNames(t *testing.T, u meshtest.User) (names []string) {
	t.Helper()
	secrets, err := u.Secrets(t.Context())
	testkit.Must(t, err)
	for _, secret := range secrets {
		names = append(names, secret.Name)
	}
	return names
}

func TestNamedSecrets(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t)

	t.Run("they are listed by name, for their own tenant", func(t *testing.T) {
		for _, name := range []string{"B", "a.* >", "B", "GONE"} {
			putSecret(t, m.User, name, "hidden-value")
		}
		testkit.Must(t, errors.Join(m.DeleteSecret(t.Context(), "GONE"), m.DeleteSecret(t.Context(), "GONE")))
		other := m.As(t, natstest.OtherTenant)
		testkit.Must(t, other.DeleteSecret(t.Context(), "B"))
		testkit.Equal(t, "names", [][]string{secretNames(t, m.User), secretNames(t, other)}, [][]string{{"B", "a.* >"}, nil})
		if _, body := m.HTTP(t, "POST", "/v1/secret.list", ""); strings.Contains(body, "hidden") {
			t.Errorf("the list shows a value: %s", body)
		}
		_, err := other.SendCreate(t, keyed(t, `,"secrets":["B"]`))
		testkit.Equal(t, "field", testkit.Refused(t, err, contract.FailedPrecondition).Field, "input.secrets")
	})

	t.Run("a missing one claims nothing, and a replay does not look again", func(t *testing.T) {
		request := keyed(t, `,"secrets":["TOKEN"]`)
		_, err := m.SendCreate(t, request)
		testkit.Refused(t, err, contract.FailedPrecondition)
		putSecret(t, m.User, "TOKEN", "it's\n$first")
		data, err := replies(t, m.User, submit(t, m.User, events.EnvCreate, request), 1)
		testkit.Must(t, err)
		created := decode[contract.CreateReply](t, data)
		testkit.Equal(t, "creation", created.Creation, contract.Created)

		testkit.Must(t, m.DeleteSecret(t.Context(), "TOKEN"))
		_, err = m.SendCreate(t, request)
		testkit.Must(t, err)
		testkit.Equal(t, "value", m.Shell(t, created.Environment.ID, `printf %s "$TOKEN"`), "it's\n$first")
	})

	t.Run("a new attempt gets the present value", func(t *testing.T) {
		request := keyed(t, `,"secrets":["ROTATED"]`)
		putSecret(t, m.User, "ROTATED", "revoked")
		hook(t, m, meshtest.BeforeCreate, contract.Errorf(contract.ProviderFailed, "the token is revoked"))
		_, err := m.SendCreate(t, request)
		testkit.Refused(t, err, contract.ProviderFailed)
		m.Provider.On(meshtest.BeforeCreate, nil)
		putSecret(t, m.User, "ROTATED", "fresh")
		reply, err := m.SendCreate(t, request)
		testkit.Must(t, err)
		testkit.Equal(t, "value", m.Shell(t, reply.Environment.ID, "echo $ROTATED"), "fresh\n")
	})

}
