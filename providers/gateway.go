package providers

import (
	"context"
	"time"

	"github.com/agentmesh/agentmesh/contract"
)

// Gateway is a provider that can keep a model's key out of the sandbox, by
// adding it to requests on their way out. Routes outlive the worker.
type Gateway interface {
	// OpenRoute returns a URL, without a final slash, that stands for
	// route.URL inside the sandbox. A name always gives the same URL.
	OpenRoute(ctx context.Context, sandboxID, name string, route Route) (url string, err error)
	// CloseRoute forgets a route and its headers, for good: opening it again has no effect.
	CloseRoute(ctx context.Context, sandboxID, name string) error
}

// Route leads to a model's endpoint or a git repository. The egress mode strict allows it, and blocked does not.
type Route struct {
	URL string `json:"url"`
	// Header replaces those headers in every request. Its values are secret.
	Header map[string]string `json:"header,omitzero"`
	// OwnKey says that the sandbox has the key itself, so that the credentials in its requests are passed on.
	OwnKey bool `json:"ownKey,omitzero"`
	// Alias, if set, is a second name that leads to the route while it is open, and to nothing afterwards. Unlike a name, it can be
	// given to another route later. A gateway that honours it returns a URL that ends in "/" and the alias, which lets a warm agent
	// keep one URL for all its turns. With any other gateway, each turn starts its agent anew.
	Alias string `json:"alias,omitzero"`

	// The rest is only for a [MeteringGateway].

	// Budgeted holds each call back until it is answered.
	Budgeted bool `json:"budgeted,omitzero"`
	// Git makes URL that of a repository. The URL in the sandbox then stands for the repository's origin.
	Git *GitAccess `json:"git,omitzero"`
}

// GitAccess says what a sandbox may do through a route besides fetching its repository.
type GitAccess struct {
	// Branches may be pushed. In a name, * stands for any text.
	Branches []string `json:"branches"`
	// CloneToken, if set, lets a request that has it fetch other repositories of the same origin, as submodules need.
	CloneToken string `json:"cloneToken,omitzero"`
}

// MeteringGateway is a [Gateway] that runs the mesh's own gateway beside each sandbox.
// It keeps a journal of each route's calls, which outlives the worker and can be read after the sandbox has died.
// Once CloseRoute has returned, the journal has the end of every call.
type MeteringGateway interface {
	Gateway
	// ReadJournal returns some of the entries that follow an offset. If there are none, it waits for up to patience.
	ReadJournal(ctx context.Context, sandboxID, route string, offset int64, patience time.Duration) (_ []Call, next int64, _ error)
	// AnswerCall lets a call of a budgeted route go out, unless it is given a refusal. It is safe to repeat.
	AnswerCall(ctx context.Context, sandboxID, callID, refusal string) error
	// Journals lists the routes that have a journal.
	Journals(ctx context.Context, sandboxID string) ([]string, error)
	// DeleteJournal deletes the journal of a route that is closed.
	DeleteJournal(ctx context.Context, sandboxID, route string) error
}

// Call is the beginning or the end of one request to a model. A call that begins also ends, unless its gateway dies.
type Call struct {
	ID string `json:"id"`
	// Model is the one that the request names, if it does.
	Model string `json:"model,omitzero"`
	// Unfamiliar says that the request is for an endpoint whose replies may not show what they cost.
	Unfamiliar bool `json:"unfamiliar,omitzero"`
	// InputGuess is a guess at the request's tokens.
	InputGuess int64    `json:"inputGuess,omitzero"`
	End        *CallEnd `json:"end,omitzero"`
}

// CallEnd is how a call ended.
type CallEnd struct {
	// Sent says that the request went out to the model.
	Sent bool `json:"sent,omitzero"`
	// Status is that of the model's reply. It is 502 if the model could not be reached, and 0 if the sandbox did not wait for it.
	Status     int             `json:"status,omitzero"`
	RetryAfter contract.Millis `json:"retryAfterMs,omitzero"`
	// Usage is what the reply has reported.
	Usage contract.Usage `json:"usage,omitzero"`
	// Cut says that the reply did not reach its end, and Unread that it did without any usage that could be read.
	Cut    bool `json:"cut,omitzero"`
	Unread bool `json:"unread,omitzero"`
	// Estimate is a guess at the tokens that Usage lacks in those two cases.
	Estimate contract.Usage `json:"estimate,omitzero"`
}
