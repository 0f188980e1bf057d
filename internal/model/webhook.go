package model

import (
	"cmp"
	"slices"
	"time"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/kv"
)

// Webhook is the record of a URL to which a tenant's lifecycle events are sent.
type Webhook struct {
	Tenant string `json:"tenant"`
	// ID names the webhook's deliveries. A webhook that is deleted and stored again has a new one.
	ID    string           `json:"id"`
	About contract.Webhook `json:"about"`
	// After is the position in the lifecycle log after which its events begin.
	After  uint64 `json:"after"`
	Secret string `json:"secret"`
	// OldSecret signs beside Secret until OldSecretEnds, so that a receiver has time to change over.
	OldSecret     string    `json:"oldSecret,omitzero"`
	OldSecretEnds time.Time `json:"oldSecretEnds,omitzero"`
}

// secretOverlap is how long a secret goes on signing after it was replaced.
const secretOverlap = 24 * time.Hour

// Replace applies a webhook.put. It returns [kv.ErrUnchanged] for a repeat.
func (w *Webhook) Replace(request contract.PutWebhookRequest, now time.Time) error {
	secret, types := cmp.Or(request.Secret, w.Secret), slices.Sorted(slices.Values(request.Types))
	if secret == w.Secret && request.URL == w.About.URL && slices.Equal(types, w.About.Types) {
		return kv.ErrUnchanged
	}
	if secret != w.Secret && w.Secret != "" {
		w.OldSecret, w.OldSecretEnds = w.Secret, now.Add(secretOverlap)
	}
	w.Secret, w.About = secret, contract.Webhook{Name: request.Name, URL: request.URL, Types: types, UpdatedAt: now}
	return nil
}

// Secrets returns the secrets that sign a request at the given time.
func (w Webhook) Secrets(now time.Time) []string {
	if now.Before(w.OldSecretEnds) {
		return []string{w.Secret, w.OldSecret}
	}
	return []string{w.Secret}
}

// Wants reports whether events of a type are sent to the webhook.
func (w Webhook) Wants(eventType string) bool {
	return len(w.About.Types) == 0 || slices.Contains(w.About.Types, eventType)
}
