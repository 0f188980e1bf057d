package model

import (
	"maps"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/kv"
)

// AdmissionTime is longer than a command takes between taking a hold and writing the record that the hold is for.
const AdmissionTime = time.Minute

// Holds are reservations against a limit, by the key of the record that each is for.
//
// A hold is taken before its record is written. So a crash may leak a hold, but never exceeds the limit.
// A leaked hold is found and dropped when the limit is reached.
type Holds map[string]Hold

// Hold is one reservation.
type Hold struct {
	// Generation is that of the environment's instance. It keeps the release of a failed instance from dropping the next one's hold.
	Generation int `json:"n,omitzero"`
	// TakenAt is a Unix time.
	TakenAt int64 `json:"t"`
}

// Leaked reports whether the hold is so old that its record will never be written, given that it has not been.
func (h Hold) Leaked(now time.Time) bool { return now.Sub(time.Unix(h.TakenAt, 0)) >= AdmissionTime }

// Full reports whether the limit leaves no room for the record of an id. A record that has a hold already needs no more room.
func (h Holds) Full(id string, limit int) bool {
	_, held := h[RecordKey(id)]
	return !held && len(h) >= limit
}

// Take adds or renews the hold of an id's record.
func (h *Holds) Take(id string, generation int, now time.Time) {
	if *h == nil {
		*h = Holds{}
	}
	key := RecordKey(id)
	// A recent hold may be that of a later generation which has overtaken this one. An old one may be from an earlier use of the key.
	if earlier := (*h)[key]; !earlier.Leaked(now) {
		generation = max(generation, earlier.Generation)
	}
	(*h)[key] = Hold{Generation: generation, TakenAt: now.Unix()}
}

// Release drops the hold of an id's record, unless a later generation has taken it.
func (h Holds) Release(id string, generation int) error {
	key := RecordKey(id)
	if hold, held := h[key]; !held || hold.Generation > generation {
		return kv.ErrUnchanged
	}
	delete(h, key)
	return nil
}

// Charges are a tenant's stored bytes, by the Unix time at which retention frees them. So they need no release.
type Charges map[int64]int64

// With returns the charges that still count, and a new one for bytes that are kept for a while.
func (c Charges) With(size int64, keptFor time.Duration, now time.Time) Charges {
	const steps = 100 // Rounding the times up to a hundredth of the retention keeps the record small.
	step := max(keptFor/steps, time.Second)
	current := Charges{now.Add(keptFor).Truncate(step).Add(step).Unix(): size}
	for until, earlier := range c {
		if until > now.Unix() {
			current[until] += earlier
		}
	}
	return current
}

// Deduct returns what the charges leave of the available bytes. If that is not more than needed,
// it returns instead how long it takes until retention has freed enough.
func (c Charges) Deduct(available, needed int64, now time.Time) (left int64, freedIn time.Duration) {
	for _, until := range slices.Backward(slices.Sorted(maps.Keys(c))) {
		remaining := time.Unix(until, 0).Sub(now)
		if remaining <= 0 {
			break
		}
		available -= c[until]
		if available <= needed {
			return 0, remaining
		}
	}
	return available, 0
}
