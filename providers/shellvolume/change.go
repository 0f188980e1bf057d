package shellvolume

import (
	"context"
	"fmt"
	"io/fs"
	"iter"
	"path"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/providers"
	"github.com/agentmesh/agentmesh/providers/internal/shellcall"
)

// maxBatchNames bounds the arguments of one mv.
const maxBatchNames = 256

// ChangeFiles implements [providers.Volume]. A small change takes one command.
// In the home it leaves what belongs to another user as it is. In the workspace, a change that this prevents is an error.
func (v *Volume) ChangeFiles(ctx context.Context, instance providers.Instance, changes iter.Seq2[providers.FileChange, error]) error {
	box, err := v.open(ctx, instance)
	if err != nil {
		return err
	}
	p := &planner{layout: box.layout, upload: newUpload(box), owners: map[string]string{}}
	for change, err := range changes {
		if err == nil {
			err = p.add(ctx, change)
		}
		if err == nil {
			err = p.upload.sendIfFull(ctx)
		}
		if err != nil {
			p.upload.abandon(ctx)
			return err
		}
	}
	p.endBatch()
	return p.upload.apply(ctx)
}

// planner turns changes into staged files, and the steps of change.sh that put those in place.
type planner struct {
	*layout
	upload *upload
	// opened is the latest place whose folders the plan has made writable.
	opened  place
	lenient bool
	// owners says, where the workspace is the home, under which of the two each of its entries was changed.
	owners map[string]string

	// batch has the names of the latest staged entries, which are all for one folder. batches counts them.
	batch       []any
	batchFolder string
	batches     int
}

// step adds a step to the plan, after the batch before it.
func (p *planner) step(function string, arguments ...any) {
	p.endBatch()
	p.upload.plan.WriteString(shellcall.Step(function, arguments...) + "\n")
}

func (p *planner) endBatch() {
	if len(p.batch) > 0 {
		p.upload.plan.WriteString(shellcall.Step("place", append([]any{p.batchFolder, p.batches}, p.batch...)...) + "\n")
	}
	p.batch = nil
}

// open makes the folders that lead to a place writable.
func (p *planner) open(to place) {
	for _, folder := range to.folders() {
		if to.root != p.opened.root || folder == p.opened.path || !within(folder, p.opened.path) {
			p.step("open", path.Dir(folder), path.Base(folder))
		}
	}
	p.opened = to
}

func (p *planner) add(ctx context.Context, change providers.FileChange) error {
	to, err := p.placeOf(change.Path)
	if err != nil {
		return err
	}
	if err := checkLength(to.path); err != nil {
		return err
	}
	leadsToReserved := len(p.spared(to.path)) > 0 || to.path == to.root
	if wanted, err := p.admit(change, to, leadsToReserved); !wanted {
		return err
	}
	if inHome := within(providers.HomeFolder, change.Path); inHome != p.lenient {
		p.step("lenient", inHome)
		p.lenient = inHome
	}
	p.open(to)
	folder, name := path.Dir(to.path), path.Base(to.path)
	switch {
	case change.Remove && leadsToReserved:
		p.empty(to)
	case change.Remove:
		p.step("remove", folder, name)
	case change.Mode.IsDir():
		p.step("folder", folder, name, octal(change.Mode))
		p.upload.finish.WriteString(shellcall.Step("finish", folder, name, stamp(change.ModTime)) + "\n")
	case change.LinkTo != "":
		return p.link(to, change.LinkTo)
	case change.Mode.IsRegular() && change.Content == nil:
		p.step("describe", folder, name, octal(change.Mode), stamp(change.ModTime))
	default:
		return p.upload.add(ctx, p.addToBatch(folder, name), change)
	}
	return nil
}

// admit reports whether a change is to be made. It passes over those that would touch the provider's own files,
// and refuses those for which this sandbox has no place.
func (p *planner) admit(change providers.FileChange, to place, leadsToReserved bool) (bool, error) {
	switch {
	case p.isHidden(to.path), change.Remove && p.isReserved(to):
		return false, nil
	case p.isReserved(to):
		return false, contract.Errorf(contract.FailedPrecondition,
			"this provider keeps the workspace and the home inside each other, and %.200q is in the way; rename it", change.Path)
	case change.Remove:
		return true, nil
	case leadsToReserved && !change.Mode.IsDir():
		return false, nil
	case !p.shared():
		return true, nil
	case to.path == to.root:
		return change.Path == providers.WorkspaceFolder, nil
	}
	entry, owner := firstOf(to.path[len(to.root):]), firstOf(change.Path)
	if other, known := p.owners[entry]; known && other != owner {
		return false, contract.Errorf(contract.FailedPrecondition,
			"this provider's workspace is its home, and both have an entry %.200q; rename one of them", entry)
	}
	p.owners[entry] = owner
	return true, nil
}

// empty removes all that is in a folder, but for what is reserved and the folders that lead to that.
func (p *planner) empty(folder place) {
	p.step("open", path.Dir(folder.path), path.Base(folder.path))
	arguments := []any{folder.path}
	for _, name := range p.spared(folder.path) {
		arguments = append(arguments, name)
	}
	p.step("remove_except", arguments...)
	for _, name := range p.spared(folder.path) {
		if inner := (place{folder.root, folder.path + "/" + name}); !p.isReserved(inner) {
			p.empty(inner)
		}
	}
}

func (p *planner) link(to place, targetName string) error {
	target, err := p.placeOf(targetName)
	if err != nil {
		return err
	}
	if p.isReserved(target) {
		return fmt.Errorf("%.200q cannot be linked to, since it is the provider's own", targetName)
	}
	p.open(target)
	p.step("hard_link", path.Dir(to.path), path.Base(to.path), path.Dir(target.path), path.Base(target.path))
	return nil
}

// addToBatch returns the name under which to stage an entry of a folder.
func (p *planner) addToBatch(folder, name string) string {
	if folder != p.batchFolder || len(p.batch) == maxBatchNames || slices.Contains(p.batch, any(name)) {
		p.endBatch()
	}
	if len(p.batch) == 0 {
		p.batches++
	}
	p.batchFolder, p.batch = folder, append(p.batch, name)
	return fmt.Sprint(p.batches, "/", name)
}

func modeBits(mode fs.FileMode) int64 {
	if mode&fs.ModeSticky != 0 {
		return int64(mode.Perm()) | stickyBit
	}
	return int64(mode.Perm())
}

func octal(mode fs.FileMode) string { return fmt.Sprintf("%04o", modeBits(mode)) }

// stamp returns a time as touch takes it.
func stamp(t time.Time) string {
	if t.Unix() < 0 && t.Nanosecond() > 0 {
		return fmt.Sprintf("@-%d.%09d", -(t.Unix() + 1), int(time.Second)-t.Nanosecond())
	}
	return fmt.Sprintf("@%d.%09d", t.Unix(), t.Nanosecond())
}
