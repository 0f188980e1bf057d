package reconcile

import (
	"context"
	"sync"
	"time"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
)

// forgetAfter is the number of host timeouts after which a host that stays away is no longer watched.
// By then every record that waited for it has been rechecked.
const forgetAfter = 10

// reconcileHosts looks at each host that has had work, and gives up the environments of those that are lost.
// The cost of watching is thus one read for each host, however many environments it has.
func (r *Reconciler) reconcileHosts(ctx context.Context) error {
	absences, err := r.hosts.look(ctx)
	for host, absence := range absences {
		if absence < r.config.HostTimeout {
			continue
		}
		if err := r.abandonHost(ctx, host); err != nil {
			return err
		}
		if absence < forgetAfter*r.config.HostTimeout {
			continue
		}
		if err := r.db.AgentsOn(host).Drop(ctx); err != nil {
			return err
		}
		if err := r.hosts.forget(ctx, host); err != nil {
			return err
		}
	}
	return err
}

// abandonHost stops or ends the environments that are at rest on a lost host.
// Records that wait for a worker notice the loss at their recheck.
func (r *Reconciler) abandonHost(ctx context.Context, host model.Route) error {
	for env, err := range r.db.Live.On(ctx, host) {
		if err != nil {
			return err
		}
		// There may be many. If the host comes back meanwhile, it keeps the rest.
		if present, err := r.db.Hosts.Present(ctx, host); present || err != nil {
			return err
		}
		if err := r.loseHost(ctx, host, env); store.IgnoreMissing(err) != nil {
			return err
		}
		if err := r.db.Live.Remove(ctx, host, env); err != nil {
			return err
		}
	}
	return nil
}

// hostWatch is what this process has seen of the hosts. An absence counts only if this process has watched
// it throughout, so that an outage of the mesh is never held against a host.
type hostWatch struct {
	hosts   store.Hosts
	timeout time.Duration
	// now is a monotonic clock, so that setting the system's time does not lengthen an absence. Tests replace it.
	now func() time.Time

	mu      sync.Mutex
	watched map[model.Route]absence
}

// absence is a period in which every look found a host without a worker. The zero value means that there is none.
type absence struct {
	since, lastLook time.Time
	// givenUp says that the operator has no more hope for the host.
	givenUp bool
}

func (a absence) length() time.Duration { return a.lastLook.Sub(a.since) }

// continued returns the absence after another look has found no worker. After a long gap between looks it begins again.
func (a absence) continued(now time.Time, maxGap time.Duration) absence {
	if a.since.IsZero() || now.Sub(a.lastLook) > maxGap {
		return absence{since: now, lastLook: now}
	}
	return absence{since: a.since, lastLook: now}
}

func newHostWatch(hosts store.Hosts, timeout time.Duration) *hostWatch {
	return &hostWatch{hosts: hosts, timeout: timeout, now: time.Now, watched: map[model.Route]absence{}}
}

// lost reports whether a route's host has had no worker for the timeout, and still has none.
// It also makes sure that the host is watched.
func (w *hostWatch) lost(ctx context.Context, route model.Route) (bool, error) {
	if route.Host == "" {
		return false, nil
	}
	w.mu.Lock()
	seen, watched := w.watched[route]
	w.mu.Unlock()
	if watched && seen == (absence{}) {
		return false, nil
	}
	if watched {
		// The host may have come back since the last look.
		present, err := w.hosts.Present(ctx, route)
		if err != nil || !present {
			return err == nil && (seen.givenUp || seen.length() >= w.timeout), err
		}
	}
	// The host is new, or is back and may have been dropped from the list by another process.
	if err := w.hosts.Watch(ctx, route); err != nil {
		return false, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watched[route] = absence{}
	return false, nil
}

// forget stops watching a host, unless it is just coming back.
func (w *hostWatch) forget(ctx context.Context, host model.Route) error {
	if err := w.hosts.Unwatch(ctx, host); err != nil {
		return err
	}
	if present, err := w.hosts.Present(ctx, host); !present {
		return err
	}
	return w.hosts.Watch(ctx, host)
}

// look checks every watched host once, and returns how long each has been absent.
// A host that cannot be checked counts as present, and one that has been given up as absent for the whole timeout.
func (w *hostWatch) look(ctx context.Context) (map[model.Route]time.Duration, error) {
	hosts, err := w.hosts.Watched(ctx)
	absent, givenUp := map[model.Route]time.Time{}, map[model.Route]bool{}
	for _, host := range hosts {
		if present, err := w.hosts.Present(ctx, host); !present && err == nil {
			absent[host] = w.now()
			givenUp[host], _ = w.hosts.GivenUp(ctx, host)
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	current, lengths := map[model.Route]absence{}, map[model.Route]time.Duration{}
	for _, host := range hosts {
		var seen absence
		if at, isAbsent := absent[host]; isAbsent {
			seen = w.watched[host].continued(at, w.timeout/2)
		}
		seen.givenUp = givenUp[host]
		current[host], lengths[host] = seen, seen.length()
		if seen.givenUp {
			lengths[host] = max(seen.length(), w.timeout)
		}
	}
	w.watched = current
	return lengths, err
}
