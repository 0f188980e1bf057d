package model

import (
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/kv"
)

// MaxAgents bounds the processes in one [Agents] record. A turn that finds no room has a process that ends with it.
const MaxAgents = 32

// Agents is the record of a sandbox's agent processes that may outlive their turns. It exists only while it lists one.
//
// A process passes from one turn of its session to the next. Whoever wants to end it first marks it here, so a kill that
// comes late can never hit a later turn.
type Agents struct {
	Tenant        string  `json:"tenant"`
	EnvironmentID string  `json:"environmentId"`
	SandboxID     string  `json:"sandboxId"`
	Processes     []Agent `json:"processes"`
}

// Agent is one process of an agent. It is in one of these states:
//
//	spare    no Run: it was started with its environment, and waits for any session
//	busy     Run, and no Left: that turn has it
//	warm     Run and Left: it waits for its session's next turn
//	ending   Ending: no further turn may take it. It has no Run if it was a spare, or if its turn has replaced it.
type Agent struct {
	// Name is the process's name in its sandbox. It is the run id of the turn that started it, unless it began as a spare.
	Name       string `json:"name"`
	Generation int    `json:"generation"`
	// Settings is the digest of all that it was started with. It is empty for a process that must not be kept.
	Settings string `json:"settings"`
	// Session and Run name the latest turn that has taken it. A spare has neither.
	Session string `json:"session,omitzero"`
	Run     string `json:"run,omitzero"`
	// Found is the backend's note of where the process stood when that turn took it, or "" if it has served no other.
	// Left is the note for the next turn, and is empty until the agent has answered.
	Found string `json:"found,omitzero"`
	Left  string `json:"left,omitzero"`
	// Ending says that no further turn may take it. It is never cleared.
	Ending bool `json:"ending,omitzero"`
	Keeper
}

// Keeper says which worker's limit an agent counts against, and when the agent has been idle for too long.
type Keeper struct {
	Worker string    `json:"worker"`
	Until  time.Time `json:"until"`
}

// Idle reports whether the process is waiting for a turn.
func (a Agent) Idle() bool { return !a.Ending && (a.Run == "" || a.Left != "") }

// Inherited reports whether the process was started before the turn that has it.
func (a Agent) Inherited() bool { return a.Name != a.Run }

// fits reports whether an idle process can stand in for one that a turn would start.
func (a Agent) fits(own Agent) bool {
	return a.Idle() && a.Settings == own.Settings && a.Generation == own.Generation
}

func (a *Agents) find(matches func(Agent) bool) *Agent {
	if i := slices.IndexFunc(a.Processes, matches); i >= 0 {
		return &a.Processes[i]
	}
	return nil
}

func (a *Agents) ofRun(runID string) *Agent {
	return a.find(func(agent Agent) bool { return agent.Run == runID })
}

// Of returns the process that a turn has taken. If none is listed, the turn has one of its own name, without Settings.
func (a *Agents) Of(runID string) Agent {
	if taken := a.ofRun(runID); taken != nil {
		return *taken
	}
	return Agent{Name: runID, Run: runID}
}

// RunIn returns the latest turn that has taken a process. One that is not listed has only the turn whose name it bears.
func (a *Agents) RunIn(process string) string {
	if listed := a.find(func(agent Agent) bool { return agent.Name == process }); listed != nil {
		return listed.Run
	}
	return process
}

// PassedOn reports whether the process that a turn started has gone to a later turn.
func (a *Agents) PassedOn(runID string) bool {
	return a.find(func(agent Agent) bool { return agent.Name == runID && agent.Run != runID }) != nil
}

// SpareFor returns the spare, if that has the settings of the process that a turn would start.
func (a *Agents) SpareFor(own Agent) (_ Agent, has bool) {
	if spare := a.find(func(agent Agent) bool { return agent.Run == "" && agent.fits(own) }); spare != nil {
		return *spare, true
	}
	return Agent{}, false
}

// AddSpare lists a process that no turn has asked for yet, unless a turn has come first.
func (a *Agents) AddSpare(spare Agent) error {
	if len(a.Processes) > 0 {
		return kv.ErrUnchanged
	}
	a.Processes = []Agent{spare}
	return nil
}

// Take gives a turn its process, once. own is the process that the turn would start. In its place the turn gets its session's idle
// one if that fits, or else the spare if that suits it. The session's other processes and the spare are marked as ending.
func (a *Agents) Take(own Agent, spareSuits bool) error {
	if a.ofRun(own.Run) != nil {
		return kv.ErrUnchanged
	}
	var taken, changed bool
	for i := range a.Processes {
		agent := &a.Processes[i]
		isSpare := agent.Run == ""
		if agent.Ending || (agent.Session != own.Session && !isSpare) {
			continue
		}
		changed = true
		if taken || !agent.fits(own) || (isSpare && !spareSuits) {
			agent.Ending = true
			continue
		}
		taken = true
		agent.Session, agent.Run, agent.Keeper = own.Session, own.Run, own.Keeper
		agent.Found, agent.Left = agent.Left, ""
	}
	if !taken && own.Settings != "" && len(a.Processes) < MaxAgents {
		a.Processes, changed = append(a.Processes, own), true
	}
	if !changed {
		return kv.ErrUnchanged
	}
	return nil
}

// Displaced returns the processes that must have ended before a turn starts its own.
func (a *Agents) Displaced(session, runID string) (displaced []Agent) {
	for _, agent := range a.Processes {
		if agent.Ending && agent.Run != runID && (agent.Session == session || agent.Run == "") {
			displaced = append(displaced, agent)
		}
	}
	return displaced
}

// Replace has a turn go on in a process of its own name. The one that it inherited stays listed as ending.
func (a *Agents) Replace(runID string) error {
	taken := a.ofRun(runID)
	if taken == nil || !taken.Inherited() {
		return kv.ErrUnchanged
	}
	unfit := Agent{Name: taken.Name, Generation: taken.Generation, Found: taken.Found, Ending: true, Keeper: taken.Keeper}
	taken.Name, taken.Found = runID, ""
	a.Processes = append(a.Processes, unfit)
	return nil
}

// Keep offers a turn's process to the session's next turn.
func (a *Agents) Keep(runID, left string, keeper Keeper) error {
	taken := a.ofRun(runID)
	if taken == nil || taken.Ending {
		return kv.ErrUnchanged
	}
	taken.Left, taken.Keeper = left, keeper
	return nil
}

// Retire marks the process that a turn has as ending.
func (a *Agents) Retire(runID string) error { return a.Evict(a.Of(runID)) }

// Evict marks a process as ending, unless another turn has taken it since it was seen.
func (a *Agents) Evict(seen Agent) error {
	agent := a.find(func(agent Agent) bool { return agent.Name == seen.Name && agent.Run == seen.Run })
	if agent == nil || agent.Ending {
		return kv.ErrUnchanged
	}
	agent.Ending = true
	return nil
}

// IsEnding reports whether a process is marked as ending, and no other turn has taken it since it was seen.
func (a *Agents) IsEnding(seen Agent) bool {
	return a.find(func(agent Agent) bool { return agent.Name == seen.Name && agent.Run == seen.Run && agent.Ending }) != nil
}

// Forget drops a process that has ended. It returns [kv.ErrDelete] when the last one goes.
func (a *Agents) Forget(name string) error {
	before := len(a.Processes)
	a.Processes = slices.DeleteFunc(a.Processes, func(agent Agent) bool { return agent.Name == name && agent.Ending })
	switch len(a.Processes) {
	case before:
		return kv.ErrUnchanged
	case 0:
		return kv.ErrDelete
	default:
		return nil
	}
}
