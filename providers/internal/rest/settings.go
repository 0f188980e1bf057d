package rest

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"strings"

	"github.com/agentmesh/agentmesh/internal/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// Key returns the configured API key, or else that in the vendor's usual variable.
func Key(configured, variable string) (string, error) {
	key := strings.TrimSpace(cmp.Or(configured, os.Getenv(variable)))
	if key == "" {
		return "", fmt.Errorf("there is no API key; set %s, or apiKey in the config file", variable)
	}
	return key, nil
}

// Labels is for a vendor whose labels are strings. It returns the create's metadata,
// with values of other types as JSON, its name, and the mesh's own labels, which no metadata can replace.
func Labels(spec providers.Spec) map[string]string {
	labels := map[string]string{}
	metadata, _ := jsonx.Parse(spec.Input.Metadata)
	for _, member := range metadata.Members {
		if labels[member.Name] = member.Value.Text; member.Value.Kind != jsonx.String {
			labels[member.Name] = string(member.Value.Canonical())
		}
	}
	if spec.Input.Name != "" {
		labels["agentmesh_name"] = spec.Input.Name
	}
	maps.Copy(labels, spec.Labels())
	return labels
}
