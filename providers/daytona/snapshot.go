package daytona

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/rest"
)

type snapshot struct {
	ID          string `json:"id"`
	State       string `json:"state"`
	ErrorReason string `json:"errorReason"`
}

type snapshotRequest struct {
	Name string `json:"name"`
	// Memory must be true for a running VM, and false for a container.
	Memory bool `json:"includeMemory"`
}

func snapshotPath(idOrName string) string { return "/snapshots/" + url.PathEscape(idOrName) }

// getSnapshot returns the zero value if there is none.
func (p *Provider) getSnapshot(ctx context.Context, idOrName string) (found snapshot, _ error) {
	_, err := p.api.Do(ctx, rest.Request{Method: http.MethodGet, Path: snapshotPath(idOrName)}, &found)
	return found, rest.UnlessGone(rest.AboutSandbox(err))
}

// Snapshot implements [providers.Snapshotter]. Daytona works in the background, and may not show a snapshot until it is done.
func (p *Provider) Snapshot(ctx context.Context, sandboxID, name string) (string, error) {
	pause := wait.Backoff{Min: 50 * time.Millisecond, Max: 2 * time.Second}
	asked := false
	for {
		// Read the source first: if it is not busy, any snapshot that it was making shows in the second read.
		source, sourceErr := p.get(ctx, sandboxID)
		found, err := p.getSnapshot(ctx, name)
		if err != nil {
			return "", err
		}
		busy := source.State == "snapshotting"
		switch {
		case (found.State == "active" || found.State == "inactive") && !busy: // A create activates it again.
			return found.ID, nil
		case found.State == "error" || found.State == "build_failed":
			return "", contract.Errorf(contract.ProviderFailed, "Daytona could not take the snapshot: %s",
				rest.Quote(found.ErrorReason, source.Env)).WithRetry()
		case found.ID != "" || busy: // It is being taken.
		case sourceErr != nil:
			return "", sourceErr
		case asked:
			return "", errors.New("the snapshot was accepted, and has not appeared")
		default:
			if err := p.askForSnapshot(ctx, source, name); err != nil {
				return "", err
			}
			asked = true
		}
		if err := pause.Wait(ctx); err != nil {
			return "", err
		}
	}
}

func (p *Provider) askForSnapshot(ctx context.Context, source sandbox, name string) error {
	request := snapshotRequest{Name: name, Memory: source.Class == "linux-vm" || source.Class == "windows"}
	_, err := p.api.Do(ctx, rest.Request{Method: http.MethodPost, Path: pathOf(source.ID) + "/snapshot", JSON: request}, nil)
	if rest.StatusOf(err) == http.StatusConflict { // An earlier send got there first.
		return err
	}
	return rest.OrRefused(rest.AboutSandbox(err), p.Describe().Name, source.Env)
}

// activationWaits matches the refusals of an activation that are only temporary.
var activationWaits = regexp.MustCompile(`already active|cannot be activated - it is in|deactivation is still in progress`)

// activateSnapshot begins to reactivate a snapshot, which Daytona deactivates once it has not been used for 14 days.
func (p *Provider) activateSnapshot(ctx context.Context, idOrName string) error {
	found, err := p.getSnapshot(ctx, idOrName)
	if err != nil || found.State != "inactive" {
		return err
	}
	_, err = p.api.Do(ctx, rest.Request{Method: http.MethodPost, Path: snapshotPath(found.ID) + "/activate"}, nil)
	if failed, ok := errors.AsType[*rest.StatusError](err); ok && activationWaits.Match(failed.Body) {
		return nil
	}
	return rest.OrRefused(err, p.Describe().Name, nil)
}

// DeleteSnapshot implements [providers.Snapshotter].
func (p *Provider) DeleteSnapshot(ctx context.Context, name string) error {
	return rest.AwaitAbsence(ctx, func() error {
		found, err := p.getSnapshot(ctx, name)
		if err == nil && found.ID == "" {
			return providers.ErrNotFound
		}
		if err == nil && found.State != "removing" {
			_, err = p.api.Do(ctx, rest.Request{Method: http.MethodDelete, Path: snapshotPath(found.ID)}, nil)
		}
		return rest.AboutSandbox(err)
	})
}
