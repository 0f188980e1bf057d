package model

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
)

// Services is the record of the commands that an environment keeps running. Its zero value is that of one that has never had any.
type Services struct {
	// Revision rises with each change. A sandbox that has seen a revision ignores earlier ones.
	Revision int64 `json:"revision"`
	// All is in the order of the names.
	All []Service `json:"all,omitzero"`
}

// Service is the definition of one service.
type Service struct {
	Name    string            `json:"name"`
	Command string            `json:"command"`
	Cwd     string            `json:"cwd,omitzero"`
	Env     map[string]string `json:"env,omitzero"`
	Port    int               `json:"port,omitzero"`
	// Version is the revision at which the service was last defined or restarted. A sandbox that runs another version ends that.
	Version int64 `json:"version"`
}

// View returns the service as its tenant sees it, before anything is known about its runs.
func (s Service) View(status contract.ServiceStatus) contract.Service {
	return contract.Service{Name: s.Name, Command: s.Command, Cwd: s.Cwd, Port: s.Port, Status: status}
}

func (s Service) isDefinedAs(other Service) bool {
	return s.Command == other.Command && s.Cwd == other.Cwd && s.Port == other.Port && maps.Equal(s.Env, other.Env)
}

func (s Services) search(name string) (index int, found bool) {
	return slices.BinarySearchFunc(s.All, name, func(service Service, name string) int { return strings.Compare(service.Name, name) })
}

// Named returns the service that has a name.
func (s Services) Named(name string) (_ Service, found bool) {
	i, found := s.search(name)
	if !found {
		return Service{}, false
	}
	return s.All[i], true
}

// OnPort returns the service that has a port.
func (s Services) OnPort(port int) (_ Service, found bool) {
	i := slices.IndexFunc(s.All, func(service Service) bool { return port != 0 && service.Port == port })
	if i < 0 {
		return Service{}, false
	}
	return s.All[i], true
}

// nextRevision is at least the time in milliseconds. A record that has been restored from a backup thus overtakes
// what its sandbox has seen since that backup.
func (s Services) nextRevision(now time.Time) int64 { return max(s.Revision+1, now.UnixMilli()) }

// Put stores a service. It returns [kv.ErrUnchanged] if that is stored with the same definition, and no restart is asked for.
func (s *Services) Put(request contract.PutServiceRequest, now time.Time) error {
	service := Service{
		Name: request.Name, Command: request.Command, Cwd: request.Cwd, Env: request.Env, Port: request.Port, Version: s.nextRevision(now),
	}
	if other, taken := s.OnPort(service.Port); taken && other.Name != service.Name {
		return contract.Errorf(contract.FailedPrecondition,
			"the service %s has this port; delete that service, or use another port", other.Name).WithField("port")
	}
	all := slices.Clone(s.All)
	switch i, stored := s.search(service.Name); {
	case stored && all[i].isDefinedAs(service) && !request.Restart:
		return kv.ErrUnchanged
	case stored:
		all[i] = service
	default:
		all = slices.Insert(all, i, service)
	}
	// Only text that is mostly control characters reaches the second limit, since JSON needs six bytes for each.
	if len(all) > contract.MaxServices || len(jsonx.MustMarshal(all)) > contract.MaxPayloadBytes {
		return contract.Errorf(contract.FailedPrecondition,
			"the environment has no room for another service, of which it can have %d; delete one", contract.MaxServices)
	}
	s.All, s.Revision = all, service.Version
	return nil
}

// Restart has a service start anew. It returns [kv.ErrUnchanged] if that version of it has been replaced or deleted.
func (s *Services) Restart(service Service, now time.Time) error {
	i, stored := s.search(service.Name)
	if !stored || s.All[i].Version != service.Version {
		return kv.ErrUnchanged
	}
	s.Revision = s.nextRevision(now)
	s.All[i].Version = s.Revision
	return nil
}

// Delete forgets a service. It returns [kv.ErrUnchanged] if none has the name.
func (s *Services) Delete(name string, now time.Time) error {
	i, stored := s.search(name)
	if !stored {
		return kv.ErrUnchanged
	}
	s.All, s.Revision = slices.Delete(s.All, i, i+1), s.nextRevision(now)
	return nil
}
