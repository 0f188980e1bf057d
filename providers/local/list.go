package local

import (
	"context"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/internal/sandbox/supervisor"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/providers"
)

// Dead implements [providers.Monitor].
func (p *Provider) Dead(context.Context) iter.Seq2[providers.Sandbox, error] {
	return p.labelled(supervisor.Sandbox.Dead, func(id string, labels map[string]string) (providers.Sandbox, bool) {
		return providers.Filter{Installation: labels[providers.LabelInstallation]}.Select(id, labels)
	})
}

// List implements [providers.Lister], by which a host that comes back is rid of the sandboxes that were given up meanwhile.
// It first deletes the debris that no label could lead a sweep to.
func (p *Provider) List(ctx context.Context, filter providers.Filter) iter.Seq2[providers.Sandbox, error] {
	return func(yield func(providers.Sandbox, error) bool) {
		p.removeDebris(ctx)
		p.removeIdleImages()
		p.labelled(supervisor.Sandbox.Label, filter.Select)(yield)
	}
}

// removeDebris deletes what a killed worker has left: its trial sandbox, or a directory that it had begun to make or to remove.
func (p *Provider) removeDebris(ctx context.Context) {
	entries, _ := os.ReadDir(p.sandboxes) // The list will report it.
	for _, entry := range entries {
		id, ours := strings.CutPrefix(entry.Name(), p.name+"-")
		if info, err := entry.Info(); !ours || err != nil || time.Since(info.ModTime()) < 2*trialTimeout {
			continue
		}
		if label, err := p.sandbox(id).Label(); strings.HasPrefix(id, trialPrefix) || (label == nil && err == nil) {
			brief, cancel := context.WithTimeout(ctx, trialTimeout)
			_ = p.Destroy(brief, id) // The next list tries again.
			cancel()
		}
	}
}

func (p *Provider) labelled(read func(supervisor.Sandbox) ([]byte, error), pick func(string, map[string]string) (providers.Sandbox, bool)) iter.Seq2[providers.Sandbox, error] {
	return func(yield func(providers.Sandbox, error) bool) {
		entries, err := os.ReadDir(p.sandboxes)
		if err != nil {
			yield(providers.Sandbox{}, err)
			return
		}
		for _, entry := range entries {
			id, ours := strings.CutPrefix(entry.Name(), p.name+"-")
			if !ours {
				continue
			}
			var labels map[string]string
			label, err := read(supervisor.Sandbox(filepath.Join(p.sandboxes, entry.Name())))
			if len(label) > 0 {
				err = jsonx.Unmarshal(label, &labels)
			}
			if sandbox, picked := pick(id, labels); (picked || err != nil) && !yield(sandbox, err) {
				return
			}
		}
	}
}
