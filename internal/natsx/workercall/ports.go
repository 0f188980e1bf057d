package workercall

import (
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

// PortQuery is a worker's request for port.list. Its reply is a [contract.ListPortsReply] that says nothing about previews.
type PortQuery struct {
	EnvironmentID string `json:"environmentId"`
	// Also has ports to report even if nothing listens on them, or only a process that is not the sandbox's own.
	Also []int `json:"also,omitzero"`
}

// PortReport answers a [PortState].
type PortReport struct {
	Listening bool `json:"listening"`
	// Service is the status of the service that has the port, or empty if none has.
	Service contract.ServiceStatus `json:"service,omitzero"`
}

// Way answers a [PortRoute].
type Way struct {
	// Link is nil if the way leads through a tunnel to the worker.
	Link *providers.Link `json:"link,omitzero"`
}
