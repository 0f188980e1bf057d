package contract

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"slices"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

const digestPrefix = "sha256:"

func digestOf(v jsonx.Value) string {
	sum := sha256.Sum256(v.Canonical())
	return digestPrefix + hex.EncodeToString(sum[:])
}

// digestOfStruct returns the digest of a value's JSON encoding.
func digestOfStruct(value any) string {
	v, _ := jsonx.Parse(jsonx.MustMarshal(value))
	return digestOf(v)
}

// Digest returns "sha256:" and the hex SHA-256 of a JSON document's RFC 8785 form.
func Digest(document []byte) (string, error) {
	v, err := jsonx.Parse(document)
	if err != nil {
		return "", Refusal(err)
	}
	return digestOf(v), nil
}

func parseObject(document []byte) (jsonx.Value, error) {
	v, err := jsonx.Parse(document)
	if err == nil && v.Kind != jsonx.Object {
		err = jsonx.Violate("", "must be an object, not %s", v.Kind)
	}
	return v, Refusal(err)
}

// Identity decides whether two requests under one key are the same request. It has a digest for each member that
// counts, so that a conflict can name the members that differ without their values being stored.
type Identity map[string]string

func identityOf(object jsonx.Value) Identity {
	identity := make(Identity, len(object.Members))
	for _, m := range object.Members {
		identity[m.Name] = digestOf(m.Value)
	}
	return identity
}

// Differing returns the sorted names of the members in which id and other differ.
func (id Identity) Differing(other Identity) []string {
	all := Identity{}
	maps.Copy(all, id)
	maps.Copy(all, other)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(name string) bool {
		return id[name] == other[name]
	})
}
