package service

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
)

const (
	// quickRun is the time below which a run counts as having ended quickly. The script counts by the same time.
	quickRun = 10 * time.Second
	// failingEnds is how many quick ends in a row make a service failing.
	failingEnds = 3
)

// State is what a service's keeper reports. Its zero value is that of a service about which nothing is known yet.
type State struct {
	// Unstarted says that the service has no keeper, because none could be started.
	Unstarted bool
	// Up says that the command runs. Age is the time since its latest run began.
	Up  bool
	Age time.Duration
	// Ends counts the runs that have ended, and QuickEnds the latest of those that were all short.
	Ends, QuickEnds int
	ExitCode        *int
	// PortTaken says that what listens on the service's port was there before its latest run, and so is not the service.
	PortTaken bool
}

// Status says how a service is doing, given whether anything listens on its port.
func (s State) Status(service model.Service, listening bool) contract.ServiceStatus {
	keepsEnding := s.QuickEnds >= failingEnds && (!s.Up || s.Age < quickRun)
	switch {
	case s.Up && service.Port != 0 && listening && !s.PortTaken:
		return contract.ServiceRunning
	case keepsEnding || s.Unstarted:
		return contract.ServiceFailing
	case s.Up && service.Port == 0:
		return contract.ServiceRunning
	default:
		return contract.ServiceStarting
	}
}

// View returns the service as its tenant sees it.
func (s State) View(service model.Service, listening bool) contract.Service {
	view := service.View(s.Status(service, listening))
	view.Restarts, view.ExitCode = s.Ends, s.ExitCode
	return view
}

// parseStates reads the reply to a sync. One that came late has no line for a service that it was not allowed to start.
func parseStates(output string, record model.Services) map[string]State {
	lines := strings.Split(output, "\n")
	states := map[string]State{}
	for _, service := range record.All {
		states[service.Name] = State{Unstarted: !slices.Contains(lines, "@late")}
		for _, line := range lines {
			if fields, found := strings.CutPrefix(line, "@service "+nameInSandbox(service)+" "); found {
				states[service.Name] = parseState(fields)
			}
		}
	}
	return states
}

// parseState returns the zero value for fields that make no sense, since anybody in the sandbox can write a keeper's state.
func parseState(fields string) State {
	var state State
	var phase, code string
	var hundredths int
	_, err := fmt.Sscan(fields, &phase, &state.Ends, &state.QuickEnds, &code, &hundredths, &state.PortTaken)
	if err != nil {
		return State{}
	}
	if number, err := strconv.Atoi(code); err == nil {
		state.ExitCode = &number
	}
	state.Up, state.Age = phase == "up", time.Duration(hundredths)*10*time.Millisecond
	return state
}
