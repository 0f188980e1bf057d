package providers

import (
	"context"
	"iter"
)

// Sandbox is an entry in a provider's list: a sandbox's id, and the labels of the [Spec] from which it was created.
type Sandbox struct {
	ID            string `json:"id"`
	Tenant        string `json:"tenant"`
	EnvironmentID string `json:"environmentId"`
	Token         string `json:"token,omitzero"`
	// Stopped says that it can take no more work, as when it has failed or was paused.
	Stopped bool `json:"stopped,omitzero"`
}

// The labels that mark a sandbox as the mesh's. Their values have only lowercase letters, digits, - and _.
const (
	LabelInstallation = "agentmesh_installation"
	LabelTenant       = "agentmesh_tenant"
	LabelEnvironment  = "agentmesh_environment"
	LabelToken        = "agentmesh_token"
)

// Labels returns what a provider stores with a sandbox, so that it can be found again.
func (s Spec) Labels() map[string]string {
	return map[string]string{
		LabelInstallation: s.Installation,
		LabelTenant:       s.Tenant,
		LabelEnvironment:  s.EnvironmentID,
		LabelToken:        s.Token,
	}
}

// Filter selects sandboxes by their labels.
type Filter struct {
	Installation string
	// Token, if set, selects those of one attempt.
	Token string
	// Awake lets the list leave out the sandboxes that are stopped. A [Stopper] uses it to keep them from costing anything.
	Awake bool
}

// Select returns the sandbox with the given id and labels, if it has all the labels and they match.
func (f Filter) Select(id string, labels map[string]string) (_ Sandbox, selected bool) {
	s := Sandbox{ID: id, Tenant: labels[LabelTenant], EnvironmentID: labels[LabelEnvironment], Token: labels[LabelToken]}
	labelled := s.Tenant != "" && s.EnvironmentID != "" && s.Token != ""
	return s, labelled && labels[LabelInstallation] == f.Installation && (f.Token == "" || f.Token == s.Token)
}

// Lister is a provider whose sandboxes can be listed. The worker deletes those
// that no record wants, so a list must hold only what [Filter.Select] selects.
type Lister interface {
	// List yields the sandboxes that exist, from all pages. It may lag. An error is its last item.
	List(ctx context.Context, filter Filter) iter.Seq2[Sandbox, error]
}

// State is what has become of a sandbox.
type State string

const (
	// Running means that the sandbox takes work, or is starting and will.
	Running State = "running"
	// Stopped means that the sandbox exists but takes no work: it is paused, stopped, archived or has failed.
	Stopped State = "stopped"
	// Absent means that the sandbox does not exist.
	Absent State = "absent"
)

// Inspector is a provider that can report a sandbox's state cheaply, and without waking it.
type Inspector interface {
	// State returns [Absent], and no error, for a sandbox that does not exist. An error means that the state is unknown.
	State(ctx context.Context, sandboxID string) (State, error)
}

// Monitor is a provider that can list its dead sandboxes so cheaply that the worker may ask often.
type Monitor interface {
	// Dead yields the sandboxes that once ran, are known to have stopped, and have not been destroyed.
	Dead(ctx context.Context) iter.Seq2[Sandbox, error]
}
