package uistream

import (
	"cmp"
	"slices"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// form is the data of a data-interaction part: a question or a plan, and what has become of it.
type form struct {
	// ID joins the run's id and the request's, as an approval's does.
	ID      string                      `json:"id"`
	Request contract.InteractionRequest `json:"request"`
	// State is "open", "answered", "expired" or "withdrawn".
	State    string                        `json:"state"`
	Response *contract.InteractionResponse `json:"response,omitzero"`
}

func (f form) chunk() Chunk {
	return Chunk{Type: "data-interaction", ID: f.ID, Data: jsonx.MustMarshal(f)}
}

// forms follows a message's requests that are not for permission. Each is one part, which its end replaces.
type forms struct {
	runID string
	open  []form
}

func (f *forms) ask(event contract.Event) []Chunk {
	request, ok := event.Interaction()
	if !ok || request.Kind == contract.InteractionPermission {
		return nil
	}
	asked := form{ID: f.runID + "/" + request.ID, Request: request, State: "open"}
	f.open = append(f.open, asked)
	return []Chunk{asked.chunk()}
}

func (f *forms) end(end contract.InteractionEnd) []Chunk {
	i := slices.IndexFunc(f.open, func(asked form) bool { return asked.Request.ID == end.ID })
	if i < 0 {
		return nil
	}
	ended := f.open[i]
	f.open = slices.Delete(f.open, i, i+1)
	ended.State, ended.Response = cmp.Or(end.Reason, "answered"), end.Response
	return []Chunk{ended.chunk()}
}

// abandon ends the requests that are open at the turn's end, which a page would otherwise offer to answer.
func (f *forms) abandon() (chunks []Chunk) {
	for _, asked := range f.open {
		asked.State = contract.InteractionWithdrawn
		chunks = append(chunks, asked.chunk())
	}
	f.open = nil
	return chunks
}
