//go:build integration

package natstest

// topologies are the numbers of nodes on which OnEachTopology runs a test.
var topologies = []int{1, 3}
