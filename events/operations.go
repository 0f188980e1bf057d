package events

import (
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
)

// Operation is a row of the table of operations. It holds all that the roles need to know about an operation,
// besides its handler.
type Operation struct {
	Name    string
	Summary string
	// Request and Reply are the types of its data.
	Request, Reply reflect.Type

	// Durable operations may be submitted. If nobody waits for the reply, it is published as a lifecycle event.
	Durable bool
	// Streamed operations send several replies, and so exist on NATS only.
	Streamed bool
	// InSandbox operations are validated by a coordinator, and then carried out by a worker in the sandbox.
	InSandbox bool
	// Wakes says that the operation wakes an environment that is stopped, and first waits for that for up to [WakeWait].
	Wakes bool
	// MaxWait is the longest that the operation may hold its reply on purpose, and Wait says how long one request does.
	MaxWait time.Duration
	Wait    WaitRule

	Pool  Pool
	Rate  RateClass
	Scope Scope
	Key   Key
}

// WaitRule says how long a request holds its reply on purpose.
type WaitRule int

// The rules for waiting.
const (
	// WaitAsAsked waits for the request's waitMs, and not at all without one.
	WaitAsAsked WaitRule = iota
	// WaitForBranch waits for the request's waitMs, and for [BranchWait] without one.
	WaitForBranch
	// WaitForCreate waits for the deployment's --create-wait, unless the request's wait is false.
	WaitForCreate
	// WaitForCommand waits for the time limit of the request's command.
	WaitForCommand
	// WaitLongest waits for the operation's MaxWait.
	WaitLongest
)

// Pool says how long a role that is stopping goes on with a command.
type Pool int

// The pools.
const (
	// PoolBrief commands get a moment to finish. A caller that still waits after that asks another process.
	PoolBrief Pool = iota
	// PoolLasting commands get the whole --drain-timeout, because the caller may have no safe way to ask again.
	PoolLasting
)

// RateClass names an allowance within a tenant's rate limit. Each class gets the whole rate.
type RateClass int

// The rate classes.
const (
	// RateOrdinary is for most commands.
	RateOrdinary RateClass = iota
	// RateStopping commands stop work, and so free what a limit or a full disk is short of. Other commands cannot crowd them out.
	RateStopping
)

// Scope says how a scoped token may use an operation. With the zero value, only the tenant's own token may.
type Scope struct {
	// Access is the least access that the token must have.
	Access contract.Access
	// RunFields are the dotted paths at which a request may name a turn. Each turn that it names must be in the token's scope.
	// If there are none, the request's environmentId must be the token's.
	RunFields []string
}

// Key describes the idempotency key of an operation. With the zero value, the operation takes none.
type Key struct {
	// Field is the dotted path of the key in the request. For an InSandbox operation it must be a top-level member.
	Field string
	// Required says that the request itself must hold the key. Otherwise an Idempotency-Key can stand in for it.
	Required bool
	// UnsafeWithout says that a request without a key must not be sent again. If no reply comes, its outcome is unknown.
	UnsafeWithout bool
}

// Waits that operations impose on themselves.
const (
	// DestroyWait is how long env.destroy waits for the sandbox to be gone.
	DestroyWait = 10 * time.Second
	// WakeWait is how long work in a sandbox waits for its environment to wake.
	WakeWait = time.Minute
	// DiffWait is how long env.diff waits for a snapshot of the files as they are now.
	DiffWait = time.Minute
	// BranchWait is how long checkpoint.create and fork.create wait for their outcome by default.
	BranchWait = time.Minute
	// FollowWindow is how long one turn.follow sends pages.
	FollowWindow = 30 * time.Second
	// FollowHeartbeat is the longest silence between two pages of a turn.follow.
	FollowHeartbeat = 5 * time.Second
	// HandlingTime is how long an operation may take besides its MaxWait. It outlasts the election of a JetStream leader.
	HandlingTime = 20 * time.Second
)

func typed[Request, Reply any](op Operation) Operation {
	op.Request, op.Reply = reflect.TypeFor[Request](), reflect.TypeFor[Reply]()
	return op
}

// Operations returns the table of operations.
func Operations() []Operation { return slices.Clone(operations) }

// Lookup returns the named operation, or a not_found error that lists them all.
func Lookup(name string) (Operation, error) {
	op, known := operationsByName[name]
	if !known {
		return op, contract.Errorf(contract.NotFound, "there is no operation %.64q; the operations are: %s", name, operationNames)
	}
	return op, nil
}

var operationsByName, operationNames = indexOperations()

func indexOperations() (byName map[string]Operation, list string) {
	byName = map[string]Operation{}
	var names []string
	for _, op := range operations {
		byName[op.Name] = op
		names = append(names, op.Name)
	}
	return byName, strings.Join(names, ", ")
}

// Deadline is the longest that the operation may take.
func (op Operation) Deadline() time.Duration { return op.MaxWait + op.overhead() }

// overhead is how long the operation may take besides its MaxWait.
func (op Operation) overhead() time.Duration {
	if op.Wakes {
		return HandlingTime + WakeWait
	}
	return HandlingTime
}

// ReplyTimeout is how long a caller should wait for the reply to one request,
// given the request's data and the deployment's --create-wait.
func (op Operation) ReplyTimeout(data []byte, createWait time.Duration) time.Duration {
	const transit = 2 * time.Second
	return op.WaitOf(data, createWait) + op.overhead() + transit
}

// WaitOf returns how long one request may hold its reply on purpose.
func (op Operation) WaitOf(data []byte, createWait time.Duration) time.Duration {
	if op.MaxWait == 0 {
		return 0
	}
	return max(0, min(op.askedWait(data, createWait), op.MaxWait))
}

func (op Operation) askedWait(data []byte, createWait time.Duration) time.Duration {
	var asked struct {
		Wait    *bool            `json:"wait"`
		Poll    *contract.Millis `json:"waitMs"`
		Timeout contract.Millis  `json:"timeoutMs"`
	}
	_ = jsonx.Unmarshal(jsonx.TrimSpace(data), &asked) // A request with malformed data is refused without a wait.
	switch {
	case op.Wait == WaitLongest:
		return op.MaxWait
	case op.Wait == WaitForCommand:
		return contract.ExecRequest{Timeout: asked.Timeout}.TimeLimit()
	case op.Wait == WaitForCreate && (asked.Wait == nil || *asked.Wait):
		return createWait
	case asked.Poll != nil:
		return asked.Poll.Duration()
	case op.Wait == WaitForBranch:
		return BranchWait
	default:
		return 0
	}
}
