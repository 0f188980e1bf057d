package model

import (
	"crypto/rand"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// Ports is the record of an environment's previews.
type Ports struct {
	Tenant        string     `json:"tenant"`
	EnvironmentID string     `json:"environmentId"`
	Exposed       []Exposure `json:"exposed,omitzero"`
	// PublicWakesPaidAt is when the wakes that the public has caused so far will have been made up for, at one in each
	// [PublicWakeInterval]. The last of those wakes followed the instance PublicWakeAfter.
	PublicWakesPaidAt time.Time `json:"publicWakesPaidAt,omitzero"`
	PublicWakeAfter   int       `json:"publicWakeAfter,omitzero"`
}

// Exposure is a port that has a preview.
type Exposure struct {
	Port   int                 `json:"port"`
	Access contract.PortAccess `json:"access"`
	// Nonce is signed into each token for the port. A port that is closed and exposed again has another, so its old tokens stay void.
	Nonce string `json:"nonce"`
	// ExpiresAt, if set, is when a public port closes.
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
}

// Open returns the exposures that have not expired.
func (p Ports) Open(now time.Time) []Exposure {
	return slices.DeleteFunc(slices.Clone(p.Exposed), func(e Exposure) bool { return reached(e.ExpiresAt, now) })
}

// Find returns a port's exposure, and reports whether the port is open.
func (p Ports) Find(port int, now time.Time) (Exposure, bool) {
	for _, exposure := range p.Exposed {
		if exposure.Port == port && !reached(exposure.ExpiresAt, now) {
			return exposure, true
		}
	}
	return Exposure{}, false
}

// Expose opens a port, or changes its access.
func (p *Ports) Expose(request contract.ExposeRequest, now time.Time) error {
	wanted := Exposure{Port: request.Port, Access: contract.PortPrivate, Nonce: rand.Text()}
	if request.Access == contract.PortPublic {
		wanted.Access = contract.PortPublic
		if request.TTL > 0 {
			wanted.ExpiresAt = now.Add(request.TTL.Duration())
		}
	}
	current, open := p.Find(request.Port, now)
	if open {
		wanted.Nonce = current.Nonce
	}
	if open && (wanted == current || request.KeepPublic) {
		return kv.ErrUnchanged
	}
	others := slices.DeleteFunc(p.Open(now), func(e Exposure) bool { return e.Port == request.Port })
	if len(others) >= contract.MaxExposedPorts {
		return contract.Errorf(contract.ResourceExhausted,
			"the environment has %d exposed ports; close one with port.close", contract.MaxExposedPorts).WithField("port")
	}
	p.Exposed = slices.Concat(others, []Exposure{wanted})
	return nil
}

// Close ends a port's preview.
func (p *Ports) Close(port int) error {
	at := slices.IndexFunc(p.Exposed, func(e Exposure) bool { return e.Port == port })
	if at < 0 {
		return kv.ErrUnchanged
	}
	p.Exposed = slices.Delete(p.Exposed, at, at+1)
	return nil
}

// Requests without a token can wake an environment PublicWakeBurst times in a row, and then once in each PublicWakeInterval.
const (
	PublicWakeBurst    = 5
	PublicWakeInterval = time.Minute
)

// AdmitPublicWake counts the wake that follows an instance, or says when to ask again. Any number of requests share one wake.
func (p *Ports) AdmitPublicWake(generation int, now time.Time) error {
	if generation <= p.PublicWakeAfter {
		return kv.ErrUnchanged
	}
	paidAt := later(p.PublicWakesPaidAt, now).Add(PublicWakeInterval)
	if excess := paidAt.Sub(now) - PublicWakeBurst*PublicWakeInterval; excess > 0 {
		return contract.Errorf(contract.ResourceExhausted, "visitors have woken the environment too often; try again in a minute").
			WithRetryAfter(excess)
	}
	p.PublicWakesPaidAt, p.PublicWakeAfter = paidAt, generation
	return nil
}
