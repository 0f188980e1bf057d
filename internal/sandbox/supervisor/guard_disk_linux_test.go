package supervisor

import (
	"testing"

	"github.com/agentmesh/agentmesh/internal/sandbox/limits"
	"github.com/agentmesh/agentmesh/internal/testutil/testkit"
)

func TestAWriterThatTheKernelHidesIsBlamedBeforeABusyCommand(t *testing.T) {
	bystander, hog, oldZombie := family{marker: marker{variable: "bystander"}}, family{session: 2}, family{session: 3}
	hidden := limits.Writes{Hidden: true}
	d := newDiskGuard(&guard{commands: map[int]*process{1: {marker: bystander.marker}}})
	d.clean.members = map[int]member{3: {family: oldZombie, written: hidden}}
	d.guard.last.members = map[int]member{1: {family: bystander}, 2: {family: hog, written: hidden}, 3: d.clean.members[3]}

	blamed := d.writers()
	testkit.Equal(t, "the number of families blamed", len(blamed), 1)
	testkit.Equal(t, "the session blamed", blamed[0].session, hog.session)
}
