package model

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

// Turns of three sessions take, keep and lose processes, while workers of turns that have ended act late and a reviewer evicts
// by stale reads. A process must serve one session, and one turn at a time, and none may be taken once it could be killed.
func TestNoAgentIsSharedOrTakenAfterItsEndIsAllowed(t *testing.T) {
	var inherited int
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var listed Agents
		_ = listed.AddSpare(Agent{Name: "spare", Settings: "a"})
		open, sessionOf, killable := map[string]string{}, map[string]string{}, map[string]bool{}
		var ended []string
		var seen []Agent
		for step := range 200 {
			session := fmt.Sprint("s", random.IntN(3))
			switch run := open[session]; {
			case run == "":
				run = fmt.Sprint("run", step)
				open[session] = run
				own := Agent{Name: run, Run: run, Session: session, Settings: []string{"a", "a", "a", "b", ""}[random.IntN(5)]}
				_ = listed.Take(own, step < 3)
				taken := listed.Of(run)
				if killable[taken.Name] || taken.Settings != own.Settings && taken.Inherited() {
					t.Fatalf("seed %d: %s took %+v", seed, run, taken)
				}
				if owner, used := sessionOf[taken.Name]; used && owner != session {
					t.Fatalf("seed %d: %s passed from %s to %s", seed, taken.Name, owner, session)
				}
				sessionOf[taken.Name] = session
				if taken.Inherited() {
					inherited++
				}
				if _ = listed.Take(own, true); listed.Of(run) != taken {
					t.Fatalf("seed %d: a second take gave %s another process", seed, run)
				}
			case random.IntN(8) == 0:
				_ = listed.Replace(run)
				sessionOf[run] = session
			case random.IntN(2) == 0:
				_ = listed.Keep(run, "left", Keeper{})
				ended, open[session] = append(ended, run), ""
				seen = append(seen, listed.Of(run))
			case len(ended) > 0 && random.IntN(2) == 0:
				_ = listed.Retire(ended[random.IntN(len(ended))])
			case len(seen) > 0:
				_ = listed.Evict(seen[random.IntN(len(seen))])
			}
			for _, agent := range listed.Processes {
				killable[agent.Name] = agent.Ending
				if agent.Ending && agent.Run != "" && open[agent.Session] == agent.Run {
					t.Fatalf("seed %d: the process of the open turn %s may be killed", seed, agent.Run)
				}
			}
			if n := len(listed.Processes); n > 0 {
				_ = listed.Forget(listed.Processes[random.IntN(n)].Name)
			}
		}
	}
	if inherited < 1000 {
		t.Errorf("only %d turns inherited a process", inherited)
	}
}

func TestAFullRecordLeavesATurnItsOwnProcess(t *testing.T) {
	var listed Agents
	for i := range MaxAgents + 1 {
		run := fmt.Sprint("run", i)
		_ = listed.Take(Agent{Name: run, Run: run, Session: run, Settings: "a"}, false)
	}
	last := fmt.Sprint("run", MaxAgents)
	if got := listed.Of(last); len(listed.Processes) != MaxAgents || got != (Agent{Name: last, Run: last}) {
		t.Errorf("%d are listed, and the last turn has %+v", len(listed.Processes), got)
	}
}
