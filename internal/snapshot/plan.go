package snapshot

import (
	"cmp"
	"slices"

	"github.com/agentmesh/agentmesh/providers"
)

// step is a [providers.FileChange] without its content.
type step struct {
	entry         *entry
	remove, write bool
	linkTo        *entry
}

func (s step) change() providers.FileChange {
	change := providers.FileChange{File: s.entry.file(), Remove: s.remove}
	if s.linkTo != nil {
		change.LinkTo = s.linkTo.key.path()
	}
	return change
}

// planner works out the steps from the entries that a sandbox has to those that are wanted. It does no I/O.
type planner struct {
	present []entry
	steps   []step
	// touched has the folders whose entries change, and which so lose their time.
	touched map[key]bool
	// firstNames has the first wanted name of each file that has several.
	firstNames map[string]firstName
}

type firstName struct {
	entry *entry
	// stays is the file that has this name already, if it is not written.
	stays *entry
}

// planChanges returns the steps in the order that a Volume takes them. The present files whose content is known must have it set.
// With keepHome, nothing in the home is removed merely because it is not wanted.
func planChanges(present []entry, wanted []*entry, keepHome bool) []step {
	p := planner{present: present, touched: map[key]bool{}, firstNames: map[string]firstName{}}
	p.planRemovals(wanted, keepHome)
	// A folder's step comes before those of its entries, but depends on them. So each gets one, and the needless ones are dropped.
	removals := len(p.steps)
	for _, each := range wanted {
		p.plan(each)
	}
	changes := slices.DeleteFunc(p.steps[removals:], func(s step) bool {
		if !s.entry.mode.IsDir() || p.touched[s.entry.key] {
			return false
		}
		now := find(present, s.entry.key)
		return now != nil && now.sameMetadata(s.entry)
	})
	return p.steps[:removals+len(changes)]
}

func (p *planner) planRemovals(wanted []*entry, keepHome bool) {
	home, removed := keyOf(providers.HomeFolder).below(), map[key]bool{}
	for i := range p.present {
		now := &p.present[i]
		at, isWanted := slices.BinarySearchFunc(wanted, now.key, func(e *entry, k key) int { return cmp.Compare(e.key, k) })
		if now.key.isTop() || (isWanted && wanted[at].mode.Type() == now.mode.Type()) {
			continue
		}
		if !removed[now.key.parent()] {
			if !isWanted && keepHome && now.key.hasPrefix(home) {
				continue
			}
			p.add(step{entry: now, remove: true})
		}
		if now.mode.IsDir() {
			removed[now.key] = true
		}
	}
}

// add appends a step that changes a folder's entries.
func (p *planner) add(s step) {
	p.steps = append(p.steps, s)
	if !s.entry.key.isTop() {
		p.touched[s.entry.key.parent()] = true
	}
}

func (p *planner) plan(want *entry) {
	now := find(p.present, want.key)
	if now != nil && now.mode.Type() != want.mode.Type() {
		now = nil
	}
	switch {
	case want.isFile():
		p.planFile(want, now)
	case want.mode.IsDir() && now != nil:
		p.steps = append(p.steps, step{entry: want})
	case now == nil || now.link != want.link || now.seconds != want.seconds || now.nanos != want.nanos:
		p.add(step{entry: want})
	}
}

func (p *planner) planFile(want, now *entry) {
	// A file that has other names than it should is written again, which parts it from them.
	if now != nil && (now.link != want.link || now.content == nil || now.content.sum != want.content.sum) {
		now = nil
	}
	first, isLaterName := p.firstNames[want.link]
	if want.link != "" && !isLaterName {
		p.firstNames[want.link] = firstName{entry: want, stays: now}
	}
	switch {
	case isLaterName && (first.entry.content.sum != want.content.sum || !first.entry.sameMetadata(want)):
		p.add(step{entry: want, write: true}) // The file changed between the reads of its names.
	case isLaterName && (first.stays == nil || now == nil):
		p.add(step{entry: want, linkTo: first.entry})
	case isLaterName:
	case now == nil:
		p.add(step{entry: want, write: true})
	case !now.sameMetadata(want):
		p.steps = append(p.steps, step{entry: want})
	}
}
