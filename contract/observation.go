package contract

import (
	"encoding/json"
	"time"
)

// PlacementKind is the kind of place in which an environment runs.
type PlacementKind string

// The values of PlacementKind.
const (
	PlacementLocal    PlacementKind = "local"
	PlacementSandbox  PlacementKind = "sandbox"
	PlacementFleet    PlacementKind = "fleet"
	PlacementProvider PlacementKind = "provider"
)

// Placement says where an environment runs, or is to run. It answers env.placement.
type Placement struct {
	Kind PlacementKind `json:"kind" is:"required,oneof=local|sandbox|fleet|provider"`
	// SandboxID is the provider's own id.
	SandboxID string `json:"sandboxId,omitzero" is:"id"`
	FleetID   string `json:"fleetId,omitzero" is:"id"`
	// MachineID is one of the machines in provider.list.
	MachineID        string          `json:"machineId,omitzero" is:"id"`
	Region           string          `json:"region,omitzero" is:"id"`
	ProviderMetadata json.RawMessage `json:"providerMetadata,omitzero"`
}

// EnvironmentRequest is the data of an operation that only names an environment.
type EnvironmentRequest struct {
	EnvironmentID string `json:"environmentId" is:"required,id"`
}

// ObservationState says how much is known of something.
type ObservationState string

// The values of ObservationState.
const (
	StateKnown ObservationState = "known"
	// StateStale has the last value that was known, and a reason.
	StateStale ObservationState = "stale"
	// StateUnavailable means that the value can be measured, but not at present. It has a reason.
	StateUnavailable ObservationState = "unavailable"
	StateRedacted    ObservationState = "redacted"
	// StateUnknown means that the value is never measured.
	StateUnknown ObservationState = "unknown"
)

// Origin says where a value comes from.
type Origin string

// The values of Origin.
const (
	Measured  Origin = "measured"
	Reported  Origin = "reported"
	Estimated Origin = "estimated"
)

// Provenance says where and when a value was obtained.
type Provenance struct {
	Origin     Origin    `json:"origin"`
	ObservedAt time.Time `json:"observedAt"`
	Source     string    `json:"source,omitzero"`
}

// Observed is a value, or the reason why there is none.
type Observed[T any] struct {
	State      ObservationState `json:"state"`
	Value      *T               `json:"value,omitzero"`
	Provenance *Provenance      `json:"provenance,omitzero"`
	Reason     string           `json:"reason,omitzero"`
}

// Unmeasured stands for something that no provider reports to the mesh. It has only a state.
type Unmeasured struct {
	State ObservationState `json:"state"`
}

// Subject is what an observation is about.
type Subject struct {
	Provider      string `json:"provider"`
	EnvironmentID string `json:"environmentId"`
	Backend       string `json:"backend,omitzero"`
}

// Lifecycle is an environment's status in an observation.
type Lifecycle struct {
	Status EnvironmentStatus `json:"status"`
}

// Amounts are resources, asked for or in use. One that is absent is not known.
type Amounts struct {
	// CPU is in cores.
	CPU         *float64 `json:"cpu,omitzero"`
	MemoryMB    *float64 `json:"memoryMb,omitzero"`
	DiskMB      *float64 `json:"diskMb,omitzero"`
	Accelerator string   `json:"accelerator,omitzero"`
}

// PlacementObservation has the placement that was asked for, and where the environment runs.
type PlacementObservation struct {
	Requested *Placement          `json:"requested,omitzero"`
	Verified  Observed[Placement] `json:"verified"`
}

// ResourceObservation has the resources that were asked for, and the limits that apply.
type ResourceObservation struct {
	Requested Amounts           `json:"requested,omitzero"`
	Effective Observed[Amounts] `json:"effective"`
}

// ResourceUse is what an environment's processes and files take.
type ResourceUse struct {
	Current Observed[Amounts] `json:"current"`
	Peak    Observed[Amounts] `json:"peak"`
}

// AccountUsage is the state of the account at the provider.
type AccountUsage struct {
	Plan    Unmeasured `json:"plan"`
	Credits Unmeasured `json:"credits"`
	Quota   Unmeasured `json:"quota"`
	Period  Unmeasured `json:"period"`
}

// Observation answers env.observe. What is not measured is unknown, and never zero.
type Observation struct {
	Subject     Subject              `json:"subject"`
	CapturedAt  time.Time            `json:"capturedAt"`
	Identity    Observed[Subject]    `json:"identity"`
	Lifecycle   Observed[Lifecycle]  `json:"lifecycle"`
	Endpoint    Unmeasured           `json:"endpoint"`
	Placement   PlacementObservation `json:"placement"`
	Resources   ResourceObservation  `json:"resources"`
	ResourceUse ResourceUse          `json:"resourceUse"`
	// ModelUsage is the sum of what the environment's ended turns have reported.
	ModelUsage     Observed[Usage] `json:"modelUsage"`
	ComputeBilling Unmeasured      `json:"computeBilling"`
	AccountUsage   AccountUsage    `json:"accountUsage"`
}
