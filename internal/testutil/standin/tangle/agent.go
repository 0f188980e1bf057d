package tangle

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/testutil/standin"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

func frame(event string, data standin.Object) func(int) string {
	return func(number int) string {
		return fmt.Sprintf("id: evt_%x\nevent: %s\ndata: %s\n\n", number*7919, event, jsonx.MustMarshal(data))
	}
}

type runRequest struct {
	SessionID string                  `json:"sessionId"`
	Parts     []contract.Part         `json:"parts"`
	Ref       contract.ControlRef     `json:"runControlRef"`
	Backend   contract.BackendOptions `json:"backend"`
}

func (s *server) startRun(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	var request runRequest
	body, execution := standin.Read(r, &request), r.Header.Get("X-Execution-Id")
	if sandbox.Stretch().Number > 1 && request.Backend.Type == "" {
		fail(w, http.StatusBadRequest, "VALIDATION_ERROR", "after a resume, a session needs its backend again")
		return
	}
	var script []byte
	for _, part := range request.Parts {
		text, err := base64.StdEncoding.DecodeString(part.Text)
		if err != nil || execution != request.Ref.ExecutionID || !request.Ref.Exact() {
			fail(w, http.StatusBadRequest, "VALIDATION_ERROR", "text must be base64, and the reference must name the execution")
			return
		}
		script = append(append(script, text...), '\n')
	}
	var run *standin.Run
	s.with(sandbox, func(d *details) {
		if d.runs[execution] == nil {
			started := frame("execution.started", standin.Object{"executionId": execution, "sessionId": request.SessionID})
			d.runs[execution] = s.Runs.New(body, started(1))
			s.Runs.Launch(d.runs[execution], sandbox, sandbox.Command(nil, "/bin/sh", "-c", string(script)), s.script(sandbox))
			d.latest[request.SessionID] = execution
		}
		run = d.runs[execution]
	})
	s.Runs.Stream(w, r, run, 0)
}

// script gives lines in turn as a delta and as the whole part so far, and the final text under each of its names.
// The usage is on the result after an odd number of lines, and otherwise on "done".
func (s *server) script(sandbox *standin.Sandbox) standin.Script {
	var text strings.Builder
	lines := 0
	return standin.Script{
		Line: func(run *standin.Run, line string) {
			text.WriteString(asText(line))
			data := standin.Object{"part": standin.Object{"id": "prt_1", "type": "text", "text": text.String()}}
			lines++
			if lines%2 == 1 {
				data["delta"] = asText(line)
			}
			run.Add(frame("message.part.updated", data))
		},
		End: func(run *standin.Run, code int, cancelled bool) {
			status, done := "completed", standin.Object{
				"tokenUsage": standin.Object{"inputTokens": 7, "outputTokens": lines, "cacheReadInputTokens": 3}, "totalCostUsd": 0.5,
			}
			switch {
			case sandbox.Down():
				run.End("failed")
				return
			case cancelled:
				status = "cancelled"
			case code != 0:
				status = "failed"
				run.Add(frame("error", standin.Object{"message": fmt.Sprint("the agent exited with status ", code)}))
			case !s.Traps().NoOutcome:
				result := standin.Object{}
				if lines%2 == 1 {
					result, done = done, result
				}
				result[[]string{"finalText", "response", "text"}[lines%3]] = text.String()
				run.Add(frame("result", result))
			}
			run.Add(frame("done", done))
			run.End(status)
		},
	}
}

func (s *server) runOf(sandbox *standin.Sandbox, execution string) (run *standin.Run) {
	s.with(sandbox, func(d *details) { run = d.runs[execution] })
	return run
}

// replay streams a run from its start, since the vendor's route takes no cursor.
func (s *server) replay(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	if run := s.runOf(sandbox, r.PathValue("execution")); run != nil {
		s.Runs.Stream(w, r, run, 0)
		return
	}
	fail(w, http.StatusNotFound, "NOT_FOUND", "no such execution")
}

func (s *server) session(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	var execution string
	s.with(sandbox, func(d *details) { execution = d.latest[r.PathValue("session")] })
	if execution == "" {
		fail(w, http.StatusNotFound, "NOT_FOUND", "no such session")
		return
	}
	session := standin.Object{"status": "running", "activeExecutionId": execution, "latestExecutionId": execution}
	if _, status, _ := s.runOf(sandbox, execution).State(); status != "" {
		session["status"], session["activeExecutionId"] = status, nil
	}
	standin.Reply(w, http.StatusOK, session)
}

func (s *server) cancel(w http.ResponseWriter, r *http.Request, sandbox *standin.Sandbox) {
	var request contract.CancelRequest
	standin.Read(r, &request)
	if request.Run == nil || request.Check() != nil {
		fail(w, http.StatusBadRequest, "VALIDATION_ERROR", "the digest does not match")
		return
	}
	reply := standin.Object{
		"operationId": request.OperationID, "requestDigest": request.RequestDigest,
		"run": request.Run, "status": "unknown", "effect": "unknown",
	}
	var started runRequest
	run := s.runOf(sandbox, request.Run.ExecutionID)
	if run != nil && jsonx.Unmarshal(run.Request, &started) == nil && started.Ref == *request.Run {
		run.Cancel()
		reply["status"], reply["effect"] = "accepted", "cancel_requested"
	}
	standin.Reply(w, http.StatusOK, reply)
}
