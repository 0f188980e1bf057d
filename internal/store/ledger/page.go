package ledger

import (
	"slices"
	"strings"
)

// page adds up a total, and the first groups from some key on. Its memory does not grow with the number of keys.
type page struct {
	first string
	size  int

	total  amount
	groups []group // These are in order, and at most size.
}

// add merges groups that are in order into the page.
func (p *page) add(more []group) {
	start, _ := slices.BinarySearchFunc(more, p.first, func(g group, key string) int { return strings.Compare(g.Key, key) })
	have, more := p.groups, more[start:]
	merged := make([]group, 0, min(p.size, len(have)+len(more)))
	for len(merged) < cap(merged) && len(have)+len(more) > 0 {
		switch {
		case len(more) == 0 || (len(have) > 0 && have[0].Key < more[0].Key):
			merged, have = append(merged, have[0]), have[1:]
		case len(have) == 0 || more[0].Key < have[0].Key:
			merged, more = append(merged, more[0]), more[1:]
		default:
			merged = append(merged, group{have[0].Key, have[0].plus(more[0].amount)})
			have, more = have[1:], more[1:]
		}
	}
	p.groups = merged
}

// addSums adds all that was spent in some part of the period.
func (p *page) addSums(s sums) {
	p.total = p.total.plus(s.total())
	p.add(s.sorted())
}

// endsBefore reports whether the page is full of keys that come before the given one.
func (p *page) endsBefore(key string) bool {
	return len(p.groups) == p.size && p.groups[p.size-1].Key < key
}
