package contract

import (
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// PortAccess says who may open a preview.
type PortAccess string

// The values of PortAccess.
const (
	// PortPrivate needs the token in the preview's URL, or the cookie that it is exchanged for.
	PortPrivate PortAccess = "private"
	// PortPublic needs only the URL.
	PortPublic PortAccess = "public"
)

// The limits on previews.
const (
	// MaxExposedPorts bounds the ports that one environment has exposed at a time.
	MaxExposedPorts = 32
	// DefaultPreviewTTL is how long the URL of a private preview can be opened, without a ttlMs.
	DefaultPreviewTTL = 15 * time.Minute
	// DefaultPreviewVisit is how long a browser that has opened such a URL is let in.
	DefaultPreviewVisit = 24 * time.Hour
)

// PortCapabilities says what can be done with the ports of a sandbox. A provider that has it offers port.list and port.opened.
type PortCapabilities struct {
	// Services stands for the operations on services.
	Services bool `json:"services" is:"required"`
	// Previews lists the kinds of access with which port.expose is offered.
	Previews []PortAccess `json:"previews,omitzero" is:"set,oneof=private|public"`
	// Forward says that a bridge can carry plain TCP to a port.
	Forward bool `json:"forward" is:"required"`
}

// HasServices reports whether the mesh can keep services running in a sandbox.
func (c Capabilities) HasServices() bool { return c.Ports != nil && c.Ports.Services }

// Previews reports whether a port can be exposed with the given access.
func (c Capabilities) Previews(access PortAccess) bool {
	return c.Ports != nil && slices.Contains(c.Ports.Previews, access)
}

// Forwards reports whether plain TCP can be carried to a port.
func (c Capabilities) Forwards() bool { return c.Ports != nil && c.Ports.Forward }

// Port is a TCP port of a sandbox that listens, is exposed, or belongs to a service.
type Port struct {
	Port      int  `json:"port"`
	Listening bool `json:"listening"`
	Exposed   bool `json:"exposed"`
	// Program is the name of the process that listens, if that is known.
	Program string `json:"program,omitzero"`
	// Access and URL describe the preview of an exposed port. The URL has no token.
	Access PortAccess `json:"access,omitzero"`
	URL    string     `json:"url,omitzero"`
	// ExpiresAt is when a public preview closes.
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
}

// ListPortsReply answers port.list, in the order of the ports' numbers.
type ListPortsReply struct {
	Ports []Port `json:"ports"`
}

// ExposeRequest is the data of port.expose. It is safe to repeat, and the URLs that it gave before stay valid.
type ExposeRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	Port          int    `json:"port" is:"required,min=1,max=65535"`
	// Access defaults to private. It replaces the access that the port had.
	Access PortAccess `json:"access,omitzero" is:"oneof=private|public"`
	// TTL is how long the URL gives access, up to 30 days. Without it a public preview lasts until it is closed. A private URL can then
	// be opened for 15 minutes, and a browser that has opened it is let in for a day.
	TTL Millis `json:"ttlMs,omitzero" is:"min=1,max=2592000000"`
	// KeepPublic asks for a private URL, but leaves a port that is public as it is. A scoped token always does.
	KeepPublic bool `json:"keepPublic,omitzero"`
}

// Check refuses keepPublic where it would have no meaning.
func (r ExposeRequest) Check() error {
	if r.KeepPublic && r.Access == PortPublic {
		return violate("keepPublic", "is for a private URL; leave it out")
	}
	return nil
}

// ExposeReply answers port.expose.
type ExposeReply struct {
	// URL has the same host name for as long as the environment lives. That of a private preview carries a token in its query.
	URL string `json:"url"`
	// ExpiresAt is when the URL can no longer be opened.
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
}

// PortRequest is the data of port.close. Closing a port that is not exposed is no error.
type PortRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
	Port          int    `json:"port" is:"required,min=1,max=65535"`
}

// EventPortOpened says that a port has begun to listen during the turn. Its data is a [PortOpened].
const EventPortOpened = "port.opened"

// PortOpened is the data of a port.opened event.
type PortOpened struct {
	Port int `json:"port"`
}

// PortOpenedEvent announces a port.
func PortOpenedEvent(port int) Event {
	return Event{Type: EventPortOpened, Data: jsonx.MustMarshal(PortOpened{port})}
}

// PortOpened returns the port that the event announces, if it does.
func (e Event) PortOpened() (port int, ok bool) {
	data, ok := dataOf[PortOpened](e, EventPortOpened)
	return data.Port, ok
}
