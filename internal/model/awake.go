package model

import (
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// Stretch is a time for which an environment was awake, and kept one status.
type Stretch struct {
	// Number is that of the transition with which the stretch began.
	Number uint64
	From   time.Time
	// Until is zero while the stretch lasts.
	Until time.Time
}

// UnmeteredStretches returns the stretches of an environment that are over and not yet metered, oldest first.
// The present one is nil unless the environment is awake.
func UnmeteredStretches(env Environment) (over []Stretch, present *Stretch) {
	var before contract.EnvironmentStatus
	for i, transition := range env.History {
		awake := keepsSandboxRunning(before, transition.Status)
		before = transition.Status
		if !awake || transition.Number <= env.Metered {
			continue
		}
		stretch := Stretch{Number: transition.Number, From: transition.At}
		if i == len(env.History)-1 {
			return over, &stretch
		}
		stretch.Until = env.History[i+1].At
		over = append(over, stretch)
	}
	return over, nil
}

// keepsSandboxRunning reports whether an environment has a ready sandbox in a status. The status before it matters,
// because a create in doubt is unknown too, and a stopped environment is stopping again while it is moved or restored.
func keepsSandboxRunning(before, status contract.EnvironmentStatus) bool {
	if status == contract.EnvironmentUnknown || status == contract.EnvironmentStopping {
		return before == contract.EnvironmentRunning
	}
	return status == contract.EnvironmentRunning
}
