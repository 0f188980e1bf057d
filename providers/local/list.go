package local

import (
	"context"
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
}

// Dead implements [providers.Monitor].
func (v inventory) Dead(context.Context) iter.Seq2[providers.Sandbox, error] {
	return v.labelled(supervisor.Sandbox.Dead, func(id string, labels map[string]string) (providers.Sandbox, bool) {
		return providers.Filter{Installation: labels[providers.LabelInstallation]}.Select(id, labels)
	})
}

// List implements [providers.Lister]. It lets a host that was away find the sandboxes that the mesh gave up meanwhile.
// It first deletes unused images, and the leftovers that have no label by which a sweep could find them.
func (v inventory) List(ctx context.Context, filter providers.Filter) iter.Seq2[providers.Sandbox, error] {
	return func(yield func(providers.Sandbox, error) bool) {
		v.removeLeftovers(ctx)
		v.images.removeIdle(v.sandboxes.dir)
		v.labelled(supervisor.Sandbox.Label, filter.Select)(yield)
	}
}

// removeLeftovers deletes what a killed worker has left: its trial sandbox, or a directory that it had begun to make or to remove.
func (v inventory) removeLeftovers(ctx context.Context) {
	entries, _ := os.ReadDir(v.sandboxes.dir) // The list that follows reports the error.
	for _, entry := range entries {
		id, ours := v.sandboxes.idOf(entry.Name())
		if !ours {
			continue
		}
		if info, err := entry.Info(); err != nil || time.Since(info.ModTime()) < 2*trialTimeout {
			continue
		}
		sandbox := v.sandboxes.sandbox(id)
		label, err := sandbox.Label()
		unlabelled := label == nil && err == nil
		if unlabelled || strings.HasPrefix(id, trialPrefix) {
			brief, cancel := context.WithTimeout(ctx, trialTimeout)
			_ = sandbox.Remove(brief) // The next list tries again.
			cancel()
		}
	}
}

// labelled yields the sandboxes that pick selects, by the labels that read returns.
func (v inventory) labelled(
	read func(supervisor.Sandbox) ([]byte, error),
	pick func(id string, labels map[string]string) (providers.Sandbox, bool),
) iter.Seq2[providers.Sandbox, error] {
	return func(yield func(providers.Sandbox, error) bool) {
		entries, err := os.ReadDir(v.sandboxes.dir)
		if err != nil {
			yield(providers.Sandbox{}, err)
			return
		}
		for _, entry := range entries {
			id, ours := v.sandboxes.idOf(entry.Name())
			if !ours {
				continue
			}
			var labels map[string]string
			label, err := read(v.sandboxes.sandbox(id))
			if len(label) > 0 {
				err = jsonx.Unmarshal(label, &labels)
			}
			sandbox, picked := pick(id, labels)
			if !picked && err == nil {
				continue
			}
			if !yield(sandbox, err) {
				return
			}
		}
	}
}
