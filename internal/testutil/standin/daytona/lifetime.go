package daytona

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
)

const quotaIsFull = "Total CPU limit exceeded. Maximum allowed: 10.\nUpgrade your organization's tier."

func minutes(count int) time.Duration { return time.Duration(count) * time.Minute }

func (s *server) lifetimeRoutes(mux *http.ServeMux) {
	handle := func(route string, change func(r *http.Request, sandbox *standin.Sandbox) (status int, message string)) {
		mux.HandleFunc("POST /sandbox/"+route, s.about(func(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
			if status, message := change(r, sandbox); status != http.StatusOK {
				fail(w, status, message)
				return
			}
			standin.Reply(w, http.StatusOK, s.describe(sandbox))
		}))
	}
	handle("{sandboxIdOrName}/stop", s.stop)
	handle("{sandboxIdOrName}/start", s.start)
	handle("{sandboxIdOrName}/ttl/{ttlMinutes}", func(r *http.Request, sandbox *standin.Sandbox) (int, string) {
		count, _ := strconv.Atoi(r.PathValue("ttlMinutes"))
		s.setTTL(sandbox, minutes(count))
		return http.StatusOK, ""
	})
	handle("{sandboxIdOrName}/autostop/{interval}", func(r *http.Request, sandbox *standin.Sandbox) (int, string) {
		count, _ := strconv.Atoi(r.PathValue("interval"))
		s.change(sandbox, func(d *details) { d.autoStop = minutes(count) }).setAutoStop(sandbox)
		return http.StatusOK, ""
	})
	handle("{sandboxId}/last-activity", func(_ *http.Request, sandbox *standin.Sandbox) (int, string) {
		s.noteActivity(sandbox)
		return http.StatusOK, ""
	})
}

// setTTL sets when a sandbox is deleted, in whatever state. The region's limit, if there is one, cannot be turned off.
func (s *server) setTTL(sandbox *standin.Sandbox, ttl time.Duration) {
	if limit := s.Traps().LifetimeCap; limit > 0 {
		ttl = min(cmp.Or(ttl, limit), limit-time.Since(sandbox.CreatedAt))
	}
	sandbox.EndAfter(ttl)
}

// noteActivity is called for a call into a sandbox. Work inside it does not count.
func (s *server) noteActivity(sandbox *standin.Sandbox) {
	s.change(sandbox, func(d *details) { d.lastActivity = time.Now() }).setAutoStop(sandbox)
}

func (d details) setAutoStop(sandbox *standin.Sandbox) {
	if d.autoStop == 0 {
		sandbox.StopAfter(0)
		return
	}
	sandbox.StopAfter(time.Until(d.lastActivity.Add(d.autoStop)))
}

// stateAtRest is "archived" at every second stop, as if a week had passed since.
func stateAtRest(sandbox *standin.Sandbox) string {
	if sandbox.Stretch().Number%2 == 0 {
		return "archived"
	}
	return "stopped"
}

// stop and start only note what is desired. The state still reads as before, and then as one in between. See [details.advance].
func (s *server) stop(_ *http.Request, sandbox *standin.Sandbox) (int, string) {
	switch d := s.detailsOf(sandbox); {
	case d.desired != "" || d.state != "started" || s.IsBusy():
		return http.StatusConflict, "Sandbox state change in progress"
	case sandbox.Stopped():
		return http.StatusBadRequest, "Sandbox is not in a stoppable state"
	}
	s.change(sandbox, func(d *details) { d.desired = "stopped" })
	return http.StatusOK, ""
}

func (s *server) start(_ *http.Request, sandbox *standin.Sandbox) (int, string) {
	switch d := s.detailsOf(sandbox); {
	case d.desired != "" || d.state != "started" || s.IsBusy():
		return http.StatusConflict, "Sandbox state change in progress"
	case !sandbox.Stopped():
	case s.LacksCapacity():
		return http.StatusBadRequest, quotaIsFull
	default:
		s.change(sandbox, func(d *details) { d.desired = "started" })
	}
	return http.StatusOK, ""
}

// advance takes a stop or a start one step further.
func (d *details) advance(sandbox *standin.Sandbox) {
	switch {
	case d.desired == "":
	case d.state == "stopping":
		sandbox.Stop()
		d.state, d.desired = "started", ""
	case d.state == "starting":
		sandbox.Resume()
		// A block on egress is applied anew, and in the background again.
		d.state, d.desired, d.commands, d.lastActivity = "started", "", 0, time.Now()
		d.setAutoStop(sandbox)
	case d.desired == "stopped":
		d.state = "stopping"
	default:
		d.state = "starting"
	}
}
