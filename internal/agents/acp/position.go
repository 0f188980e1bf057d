package acp

import (
	"fmt"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// position says how much of a turn is in its log. A successor reads the
// agent's output from the start, and is silent until it has caught up.
type position struct {
	// Items counts the lines and warnings that are wholly dealt with.
	Items int `json:"i"`
	// Events counts those of the next item that are stored.
	Events int `json:"e,omitzero"`
	// Pending numbers the items that are requests whose end is not yet stored.
	Pending []int `json:"p,omitzero"`
	// Grants are those for the session that this turn has gained.
	Grants []string `json:"g,omitzero"`
	// Denial is stored because a successor does not go through the answers that its predecessors gave.
	Denial denial `json:"d,omitzero"`
}

func (p position) String() string { return string(jsonx.MustMarshal(p)) }

func parsePosition(offset string) (at position, _ error) {
	if offset == "" {
		return at, nil
	}
	if err := jsonx.Unmarshal([]byte(offset), &at); err != nil {
		return at, fmt.Errorf("stored offset %q is malformed: %w", offset, err)
	}
	return at, nil
}
