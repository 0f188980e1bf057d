package e2b

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// trafficToken stays the same for a sandbox's life.
func trafficToken(sandbox *standin.Sandbox) string { return "traffic-" + sandbox.ID }

// describeConnection is the reply to a create or a connect, which alone have the token of the ports.
func describeConnection(sandbox *standin.Sandbox) standin.Object {
	described := describe(sandbox, true)
	delete(described, "network")
	if !sandbox.Network().PublicPorts {
		described["trafficAccessToken"] = trafficToken(sandbox)
	}
	return described
}

func hostMask(sandbox *standin.Sandbox) string {
	request, _ := jsonx.Parse(sandbox.Request)
	return request.Get("network").Get("maskRequestHost").Text
}

// proxy is in front of every port of every sandbox. As E2B's does, it leaves the token in the request that it passes on.
func (s *server) proxy() http.HandlerFunc {
	daemon := s.envd()
	return func(w http.ResponseWriter, r *http.Request) {
		id, portText := r.Header.Get("E2b-Sandbox-Id"), r.Header.Get("E2b-Sandbox-Port")
		refuse := func(status int, message string) {
			standin.Reply(w, status, standin.Object{"sandboxId": id, "message": message, "code": status})
		}
		port, err := strconv.Atoi(portText)
		switch sandbox := s.Get(id); {
		case err != nil:
			http.Error(w, "missing header", http.StatusBadRequest)
		case port == envdPort:
			daemon.ServeHTTP(w, r)
		case sandbox == nil || sandbox.Stopped():
			refuse(http.StatusBadGateway, "The sandbox was not found")
		case !sandbox.Network().PublicPorts && r.Header.Get("E2b-Traffic-Access-Token") != trafficToken(sandbox):
			refuse(http.StatusForbidden, "The traffic access token is missing or invalid")
		default:
			host := cmp.Or(strings.ReplaceAll(hostMask(sandbox), "${PORT}", portText), r.Host)
			sandbox.Relay(w, r, port, host, func() { refuse(http.StatusBadGateway, "The sandbox is running but port is not open") })
		}
	}
}
