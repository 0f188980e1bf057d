package ledger

import (
	"strconv"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
)

// maxModelBytes bounds a model's name, which a sandbox can choose, so that a page of groups fits in a message.
const maxModelBytes = 256

// entry is a turn, or the part of a stretch that lies within one day.
type entry struct {
	// ID is unique within the day.
	ID string `json:"id"`
	// At is when the turn or the part began.
	At           time.Time `json:"at"`
	Environment  string    `json:"env"`
	BillingOwner string    `json:"owner,omitzero"`
	// Awake is the length of the part.
	Awake contract.Millis `json:"awakeMs,omitzero"`
	// ByModel is what the turn spent.
	ByModel map[string]amount `json:"byModel,omitzero"`
}

// turnEntry dates a turn by its beginning. Its end is not in its record yet, so two writers could disagree on that day.
func turnEntry(turn model.Turn, byModel map[string]model.Spent) entry {
	e := entry{
		ID: turn.Ref.RunID, At: turn.StartedAt(), Environment: turn.Ref.EnvironmentID, BillingOwner: turn.BillingOwner,
		ByModel: map[string]amount{contract.Prefix(turn.Model, maxModelBytes): {Turns: 1}},
	}
	if e.At.IsZero() {
		e.At = turn.History[0].At
	}
	for name, spent := range byModel {
		if name, more := contract.Prefix(contract.Text([]byte(name)), maxModelBytes), amountOf(spent); more != (amount{}) {
			e.ByModel[name] = e.ByModel[name].plus(more)
		}
	}
	return e
}

// stretchEntries splits a stretch at each midnight.
func stretchEntries(env model.Environment, stretch model.Stretch) (entries []entry) {
	id := env.ID + "." + strconv.FormatUint(stretch.Number, 10)
	whole := period{stretch.From, stretch.Until}
	for day := range whole.days() {
		part := day.within(whole)
		entries = append(entries, entry{
			ID: id, At: part.from, Environment: env.ID, BillingOwner: env.Input.BillingOwner, Awake: part.length(),
		})
	}
	return entries
}

func (e entry) end() time.Time { return e.At.Add(e.Awake.Duration()) }

// addTo adds as much of the entry as lies in a period to the sums of a grouping.
func (e entry) addTo(sums sums, by contract.UsageGrouping, p period) {
	if awake := (period{e.At, e.end()}).within(p).length(); awake > 0 {
		sums.add(e.key(by, ""), amount{AwakeMillis: int64(awake)})
	}
	if !p.has(e.At) {
		return
	}
	for name, spent := range e.ByModel {
		sums.add(e.key(by, name), spent)
	}
}

func (e entry) key(by contract.UsageGrouping, modelName string) string {
	switch by {
	case contract.ByModel:
		return modelName
	case contract.ByEnvironment:
		return e.Environment
	case contract.ByBillingOwner:
		return e.BillingOwner
	default:
		return e.At.UTC().Format(time.DateOnly)
	}
}
