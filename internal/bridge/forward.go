package bridge

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/preview"
	"github.com/agentmesh/agentmesh/internal/util/duplex"
	"github.com/agentmesh/agentmesh/internal/util/wait"
)

// serveForward carries one TCP connection to a sandbox's port in a WebSocket. It connects before it upgrades,
// so that a refusal is an ordinary reply.
func (b *bridge) serveForward(w http.ResponseWriter, r *http.Request) error {
	grant, err := b.authenticate(r.Context(), bearer(r))
	if err != nil {
		return err
	}
	if !grant.Whole() {
		return denied("a scoped token cannot forward a port; use port.expose, or the tenant's own token")
	}
	port, err := strconv.ParseUint(r.PathValue("port"), 10, 16)
	if err != nil || port == 0 {
		return contract.Errorf(contract.InvalidArgument, "the port must be a number from 1 to 65535").WithField("port")
	}
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		return contract.Errorf(contract.InvalidArgument, "this route is a WebSocket; a proxy in front must pass the upgrade on")
	}
	stopHeartbeats := func() {}
	defer func() { stopHeartbeats() }()
	ctx, end := context.WithCancel(r.Context())
	defer end()
	return b.previews.Forward(ctx, preview.Forwarding{
		Tenant: grant.Tenant, EnvironmentID: r.PathValue("environmentId"), Port: int(port),
		Allowed: func(context.Context) bool { return b.checkGrant(grant) == nil },
		Accept: func() duplex.Stream {
			// A wake may have used up the server's deadline.
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(ioTimeout))
			conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true}) // The origin has been checked.
			if err != nil {
				return nil // Accept has written the refusal.
			}
			stopHeartbeats = wait.Every(ctx, b.config.Heartbeat, func(ctx context.Context) {
				// While the sandbox's server takes nothing, only this shows that the client has gone.
				if duplex.Heartbeat(ctx, conn) != nil {
					end()
				}
			})
			return duplex.FromWebSocket(conn)
		},
	})
}
