package limits

import (
	"context"
	"time"

	"github.com/agentmesh/agentmesh/providers"
)

const (
	// maxGrace is how much a sandbox that is past a limit may still grow. An agent writes its own
	// records even in a turn that only deletes files.
	maxGrace = 16 * MB
	// Between two counts that nothing else calls for, a Disk waits for this many times as long as one takes.
	restPerCount = 50
	// clockLag is how far the times of files may be behind the clock.
	clockLag = 20 * time.Millisecond
)

// Disk watches a sandbox's files for the limit on disk, and for the floor of the host's disk. It is not safe for concurrent use.
//
// Counting the files is slow, and asking the disk how much is free is not. So a Disk counts when the free space has changed by
// as much as would put the sandbox past a limit. What others free meanwhile can hide that, so it also counts when the
// sandbox has written that much, and now and then.
type Disk struct {
	limits Limits
	// dirs are all on one disk.
	dirs []string

	space space
	// used is the result of the last count, and changed is how much the free space has changed since.
	used, changed int64
	nextCount     time.Time
	// written is how much the sandbox has written since the last count, and writtenInAll is the last total that Wrote was given.
	written, writtenInAll int64
	// growth is how much the last count has found since the check before it that was sure.
	growth int64
	// unsure says that the last check went by the free space alone, although a limit applied.
	unsure bool
	// byLimit is the use at which the sandbox passes its limit, and byFloor that at which it has grown too much below the floor.
	// Each is 0 until a count has set it. byFloor is 0 again whenever the disk is above the floor.
	byLimit, byFloor int64
	// aboveAt is when the disk was last seen above the floor, and openThen has the files that were open then.
	aboveAt  time.Time
	openThen OpenFiles
}

// NewDisk returns a Disk for a sandbox's directories.
func NewDisk(limits Limits, dirs []string) *Disk {
	return &Disk{limits: limits, dirs: dirs, aboveAt: time.Now()}
}

// Check reports whether the sandbox has grown past a limit since the last check. A sandbox that merely
// stays past one, or shrinks, passes nothing. open has the files that its processes hold now.
func (d *Disk) Check(ctx context.Context, open OpenFiles) (_ providers.Breach, passed bool) {
	now := time.Now()
	limited, low := d.limits.DiskMB > 0, d.look()
	if !low {
		d.byFloor, d.aboveAt, d.openThen = 0, now, open
	}
	d.unsure = limited || low
	if (!limited || !d.mayBePast(d.byLimit)) && (!low || !d.mayBePast(d.byFloor)) {
		return providers.Breach{}, false
	}
	before := d.used
	grown := d.count(ctx, open)
	if d.growth = d.used - before; !limited && d.byFloor == 0 { // Above the floor nothing was counted.
		d.growth = grown
	}
	pastLimit, pastFloor := limited && d.settleLimit(), low && d.settleFloor(grown)
	if pastLimit {
		return d.limits.DiskPassed(), true
	}
	return d.limits.FloorPassed(), pastFloor
}

// Wrote gives the next check the bytes that the sandbox's processes have written to disks since it started.
func (d *Disk) Wrote(inAll int64) {
	d.written += max(0, inAll-d.writtenInAll) // A total from /proc can dip while a process ends.
	d.writtenInAll = inAll
}

// Growth returns the bytes that have brought the sandbox past a limit, after a check has reported that.
func (d *Disk) Growth() int64 { return d.growth }

// Recheck says when to check once more even if nothing else happens, and reports whether that is needed.
func (d *Disk) Recheck() (at time.Time, needed bool) { return d.nextCount, d.unsure }

// Admit reports whether a file that is being copied in may take so many more bytes, when it has taken soFar already.
// It calls open only if it has to count.
func (d *Disk) Admit(ctx context.Context, soFar, more int64, open func() OpenFiles) (_ providers.Breach, admitted bool) {
	if !d.look() {
		d.aboveAt = time.Now()
	} else if soFar+more > graceFor(d.limits.FloorBytes)/2 {
		return d.limits.FloorPassed(), false
	}
	limit := d.limits.DiskMB * MB
	if limit == 0 {
		return providers.Breach{}, true
	}
	if d.mayBePast(limit - more) {
		d.count(ctx, open())
	}
	return d.limits.DiskPassed(), d.used+more <= limit
}

// look asks the disk how much is free, and reports whether that is less than the floor.
func (d *Disk) look() (low bool) {
	now, err := spaceOf(d.dirs[0])
	if err != nil {
		return false
	}
	d.changed += now.changeSince(d.space)
	d.space = now
	return now.isBelow(d.limits.FloorBytes)
}

func (d *Disk) mayBePast(use int64) bool {
	return use == 0 || d.used+max(d.changed, d.written) > use || time.Now().After(d.nextCount)
}

// count counts the files. It returns how much they are known to have grown since the disk was above the floor.
func (d *Disk) count(ctx context.Context, open OpenFiles) (grown int64) {
	began, used := time.Now(), total(open.Deleted)
	grown = max(0, used-total(d.openThen.Deleted))
	_ = walk(ctx, d.dirs, func(found entry) { // What cannot be read is left out.
		used += found.bytes
		if then, wasOpen := d.openThen.Named[found.inode]; wasOpen {
			grown += max(0, found.bytes-then)
		} else if found.born.After(d.aboveAt.Add(-clockLag)) {
			grown += found.bytes
		}
	})
	if ctx.Err() != nil { // The next whole count would pass for growth beside a part.
		used = max(used, d.used)
	}
	d.used, d.changed, d.written, d.unsure = used, 0, 0, false
	d.nextCount = time.Now().Add(restPerCount * time.Since(began))
	return grown
}

// settleLimit reports whether the last count is past byLimit, and sets that anew.
func (d *Disk) settleLimit() (passed bool) {
	limit := d.limits.DiskMB * MB
	passed = d.used > max(limit, d.byLimit)
	switch withGrace := d.used + graceFor(limit); {
	case d.used <= limit:
		d.byLimit = limit
	case passed:
		d.byLimit = withGrace
	default:
		d.byLimit = min(d.byLimit, withGrace)
	}
	return passed
}

// settleFloor reports whether the last count is past byFloor, and sets that anew.
func (d *Disk) settleFloor(grown int64) (passed bool) {
	grace := graceFor(d.limits.FloorBytes)
	if d.byFloor == 0 {
		d.byFloor = d.used - grown + grace
	}
	passed = d.used > d.byFloor
	if passed || d.used+grace < d.byFloor {
		d.byFloor = d.used + grace
	}
	return passed
}

func graceFor(limit int64) int64 { return min(maxGrace, limit/4) }

// Recover follows a breach, once the processes that caused it have ended. What the sandbox has by then is no further breach.
//
// It first frees the space that files which changed since the given time have reserved and never used, since
// one fallocate can take a whole disk between two checks. What the files hold stays the same.
func (d *Disk) Recover(ctx context.Context, open OpenFiles, since time.Time) {
	_ = walk(ctx, d.dirs, func(found entry) { // What cannot be read keeps its space.
		if found.regular && found.bytes >= MB && found.changed.After(since.Add(-clockLag)) {
			releaseUnwritten(found.dir, found.name)
		}
	})
	d.look()
	d.count(ctx, open)
	d.byLimit, d.byFloor = 0, d.used+graceFor(d.limits.FloorBytes)
	d.settleLimit()
}
