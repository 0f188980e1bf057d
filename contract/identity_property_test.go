package contract_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// spell writes a value with its members in any order, and any white space.
func spell(random *rand.Rand, v jsonx.Value) string {
	var parts []string
	for _, item := range v.Items {
		parts = append(parts, spell(random, item))
	}
	for _, i := range random.Perm(len(v.Members)) {
		parts = append(parts, string(jsonx.MustMarshal(v.Members[i].Name))+":"+spell(random, v.Members[i].Value))
	}
	inside := strings.Join(parts, []string{",", " ,\r\n"}[random.IntN(2)])
	switch v.Kind {
	case jsonx.Object:
		return "{" + inside + "}"
	case jsonx.Array:
		return "[" + inside + "]"
	case jsonx.Number:
		return v.Text + []string{"", ".0", "e0"}[random.IntN(3)]
	}
	return string(v.JSON())
}

func TestIdentityIgnoresSpellingAndSeesEveryChange(t *testing.T) {
	const shape = `{"input":{"name":"n%d","env":{"A":"%d","B":"é"},"metadata":{"a":[%d,{"b":1,"c":2}],"z":null},
		"profile":{"prompt":{"instructions":["%d","x"]},"tools":{"a":true,"b":false}},"resources":{"cpu":1%d}}}`
	members := []string{"name", "env", "metadata", "profile", "resources"}
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		parse := func(values []any) contract.ParsedCreate {
			document, err := jsonx.Parse(fmt.Appendf(nil, shape, values...))
			testkit.Must(t, err)
			parsed, err := contract.ParseCreate([]byte(spell(random, document)))
			testkit.Must(t, err)
			return parsed
		}
		var first, second []any
		var changed []string
		for _, member := range members {
			value, step := random.IntN(1000), random.IntN(4)/3
			first, second = append(first, value), append(second, value+step)
			if step > 0 {
				changed = append(changed, member)
			}
		}
		a, b := parse(first), parse(second)
		slices.Sort(changed)
		got := fmt.Sprint(a.Identity.Differing(b.Identity))
		testkit.Equal(t, fmt.Sprint("differing members with seed ", seed), got, fmt.Sprint(changed))
		testkit.Equal(t, "the digests agree", a.RequestDigest == b.RequestDigest, changed == nil)
	}
}
