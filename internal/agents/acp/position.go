package acp

import (
	"fmt"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// position says how much of a turn is in its log. A worker that takes the turn over reads
// the agent's output from the start, and stores and sends nothing until it has caught up.
type position struct {
	// Items counts the lines and warnings that are fully handled.
	Items int `json:"i"`
	// Events counts the stored events of the item after those.
	Events int `json:"e,omitzero"`
	// Pending holds the item numbers of the requests whose end is not yet stored.
	Pending []int `json:"p,omitzero"`
	// Grants are the keys of the tools that were allowed for the whole session during this turn.
	Grants []string `json:"g,omitzero"`
	// Denial is stored because a worker that takes over does not see the answers that earlier workers gave.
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
