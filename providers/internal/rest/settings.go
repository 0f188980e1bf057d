package rest

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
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
		if member.Value.Kind == jsonx.String {
			labels[member.Name] = member.Value.Text
		} else {
			labels[member.Name] = string(member.Value.Canonical())
		}
	}
	if spec.Input.Name != "" {
		labels["agentmesh_name"] = spec.Input.Name
	}
	maps.Copy(labels, spec.Labels())
	return labels
}

// Whole returns a duration in whole units, rounded up, and at least 1, since 0 often means for ever.
func Whole(d, unit time.Duration) int64 { return max(1, int64((d+unit-1)/unit)) }

// Gigabytes converts a size for a vendor that takes only whole gigabytes, and refuses one that it would have to round.
func Gigabytes(megabytes int64, field string) (int64, error) {
	if megabytes%1024 != 0 {
		return 0, Unsupported(field, "this provider takes whole gigabytes; make "+field+" a multiple of 1024")
	}
	return megabytes / 1024, nil
}

// Bearer returns the header that carries a key.
func Bearer(key string) http.Header { return http.Header{"Authorization": {"Bearer " + key}} }
