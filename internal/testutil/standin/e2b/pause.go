package e2b

import (
	"cmp"
	"net/http"
	"time"

	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func lifetime(seconds int) time.Duration { return time.Duration(seconds) * time.Second }

// planLimit is the longest timeout that the account may ask for, and the longest that a sandbox runs without a pause.
func (s *server) planLimit() time.Duration { return cmp.Or(s.Traps().LifetimeCap, time.Hour) }

// timeOut sets the time at which a sandbox is deleted, or is paused if its create asked for that.
func (s *server) timeOut(sandbox *standin.Sandbox, seconds int) {
	after := max(min(lifetime(seconds), s.planLimit()-time.Since(sandbox.Stretch().Began)), time.Nanosecond)
	if request, _ := jsonx.Parse(sandbox.Request); string(request.Get("autoPause").JSON()) == "true" {
		sandbox.StopAfter(after)
		return
	}
	sandbox.EndAfter(after)
}

func readTimeout(r *http.Request) int {
	var request struct {
		Timeout int `json:"timeout"`
	}
	standin.Read(r, &request)
	return request.Timeout
}

func (s *server) setTimeout(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	switch {
	case sandbox.Stopped():
		fail(w, http.StatusNotFound, "sandbox not found")
	case s.Spring(func(t *standin.Traps) *int { return &t.BusyExtensions }):
		fail(w, http.StatusConflict, "the sandbox is snapshotting")
	default:
		s.timeOut(sandbox, readTimeout(r))
		w.WriteHeader(http.StatusNoContent)
	}
}

func (s *server) pause(w http.ResponseWriter, _ *http.Request, sandbox *standin.Sandbox) {
	switch {
	case sandbox.Stopped():
		fail(w, http.StatusConflict, "the sandbox is already paused")
	case s.IsBusy():
		fail(w, http.StatusConflict, "the sandbox cannot be paused while in 'snapshotting' state")
	default:
		sandbox.Stop()
		sandbox.EndAfter(0)
		w.WriteHeader(http.StatusNoContent)
	}
}

// connect resumes a paused sandbox. For one that runs it can only lengthen the timeout, within the stretch that it is in.
func (s *server) connect(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	seconds := readTimeout(r)
	switch {
	case lifetime(seconds) > s.planLimit():
		fail(w, http.StatusBadRequest, "Timeout cannot be greater than the plan's limit")
	case s.IsBusy(): // A pause that is under way already reads as paused.
		fail(w, http.StatusConflict, "the sandbox is changing its state")
	case sandbox.Stopped() && s.LacksCapacity():
		noCapacity(w)
	case sandbox.Resume():
		s.timeOut(sandbox, seconds)
		standin.Reply(w, http.StatusCreated, describeConnection(sandbox))
	default:
		if time.Until(cmp.Or(sandbox.StopsAt(), sandbox.EndsAt())) < lifetime(seconds) {
			s.timeOut(sandbox, seconds)
		}
		standin.Reply(w, http.StatusOK, describeConnection(sandbox))
	}
}
