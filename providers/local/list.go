package local

import (
	"context"
	"errors"
	"iter"
	"os"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// inventory is the part of a [Provider] that lists sandboxes, and cleans up what no record leads to.
type inventory struct {
	sandboxes layout
	images    imageStore
	limiter   limiter
}

// State implements [providers.Inspector]. A sandbox that has died is stopped.
func (v inventory) State(_ context.Context, id string) (providers.State, error) {
	status, err := v.sandboxes.sandbox(id).Status()
	switch {
	case errors.Is(err, providers.ErrNotFound):
		return providers.Absent, nil
	case err != nil:
		return "", err
	case status.Alive:
		return providers.Running, nil
	}
	return providers.Stopped, nil
}

// Dead implements [providers.Monitor]. It leaves out the sandboxes that Stop has stopped, also if they had died before.
func (v inventory) Dead(context.Context) iter.Seq2[providers.Sandbox, error] {
	return func(yield func(providers.Sandbox, error) bool) {
		awake, err := v.sandboxes.dir.Awake()
		if err != nil {
			yield(providers.Sandbox{}, err)
			return
		}
		v.labelled(awake, supervisor.Status.Dead, func(id string, labels map[string]string) (providers.Sandbox, bool) {
			return providers.Filter{Installation: labels[providers.LabelInstallation]}.Select(id, labels)
		})(yield)
	}
}

// List implements [providers.Lister]. It lets a host that was away find the sandboxes that the mesh gave up meanwhile.
// It first deletes unused images and cgroups, and the leftovers that have no label by which a sweep could find them.
func (v inventory) List(ctx context.Context, filter providers.Filter) iter.Seq2[providers.Sandbox, error] {
	return func(yield func(providers.Sandbox, error) bool) {
		find := v.sandboxes.dir.Awake
		if !filter.Awake {
			v.sandboxes.dir.Reindex(ctx)
			find = v.sandboxes.dir.All
		}
		found, err := find()
		if err != nil {
			yield(providers.Sandbox{}, err)
			return
		}
		v.removeLeftovers(ctx, found)
		v.images.removeIdle(v.sandboxes.dir)
		v.limiter.prune()
		v.labelled(found, func(status supervisor.Status) bool { return !filter.Awake || !status.AtRest() }, filter.Select)(yield)
	}
}

// removeLeftovers deletes what a killed worker has left: its trial sandbox, or a directory that it had begun to make or to remove.
func (v inventory) removeLeftovers(ctx context.Context, candidates []supervisor.Sandbox) {
	for _, sandbox := range candidates {
		id, ours := v.sandboxes.idOf(sandbox)
		if !ours || (!strings.HasPrefix(id, trialPrefix) && !sandbox.IsLeftover()) {
			continue
		}
		if info, err := os.Lstat(string(sandbox)); err != nil || time.Since(info.ModTime()) < 2*trialTimeout {
			continue
		}
		brief, cancel := context.WithTimeout(ctx, trialTimeout)
		_ = sandbox.Remove(brief) // The next list tries again.
		cancel()
	}
}

// labelled yields the candidates that have a wanted status, and that pick selects by their labels.
func (v inventory) labelled(
	candidates []supervisor.Sandbox,
	wanted func(supervisor.Status) bool,
	pick func(id string, labels map[string]string) (providers.Sandbox, bool),
) iter.Seq2[providers.Sandbox, error] {
	return func(yield func(providers.Sandbox, error) bool) {
		for _, candidate := range candidates {
			id, ours := v.sandboxes.idOf(candidate)
			if !ours {
				continue
			}
			status, err := candidate.Status()
			if errors.Is(err, providers.ErrNotFound) || (err == nil && !wanted(status)) {
				continue
			}
			labels, labelErr := labelsOf(candidate)
			sandbox, picked := pick(id, labels)
			sandbox.Stopped = status.Dead() || status.AtRest()
			if err := errors.Join(err, labelErr); (picked || err != nil) && !yield(sandbox, err) {
				return
			}
		}
	}
}

func labelsOf(sandbox supervisor.Sandbox) (labels map[string]string, _ error) {
	label, err := sandbox.Label()
	if len(label) > 0 {
		err = jsonx.Unmarshal(label, &labels)
	}
	return labels, err
}
