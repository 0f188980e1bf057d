package workercall

import (
	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
)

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
