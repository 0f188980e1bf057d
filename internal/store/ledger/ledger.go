// Package ledger keeps what turns have spent and how long environments were awake, and sums it up.
//
// The ledger is one stream of sealed entries, with a subject for each tenant and day. Writers only append, so they never contend.
// An entry's id and day follow from a record alone. So a writer that repeats itself, however much later, appends to the same subject,
// and a reader counts each id once. Each day's sums are stored beside its entries from time to time, as a rollup,
// so that a summary reads only the entries that came after that.
package ledger

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/natsx/jsio"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/kv"
)

const (
	subjectPrefix = "agentmesh.usage."
	oneDay        = 24 * time.Hour
)

// Ledger holds the usage of all tenants.
type Ledger struct {
	stream  jsio.Stream
	space   *jsio.Space
	keyring *kv.Keyring
	// summing lets a tenant have one summary at a time, because a summary takes memory for each id of a day.
	summing wait.Locks[string]
}

// Open opens the ledger's stream, creating it if need be.
func Open(ctx context.Context, js jetstream.JetStream, replicas int, space *jsio.Space, keyring *kv.Keyring) (*Ledger, error) {
	stream, err := jsio.Ensure(ctx, js, jetstream.StreamConfig{
		Name:        "AGENTMESH_USAGE",
		Description: "What turns have spent and how long environments were awake, sealed",
		Subjects:    []string{subjectPrefix + ">"},
		Replicas:    replicas,
		MaxAge:      (contract.UsageDays + 1) * oneDay, // The oldest day stays whole until today is over.
		AllowDirect: true,
		AllowRollup: true,
	})
	return &Ledger{stream: stream, space: space, keyring: keyring}, err
}

// AddTurn counts a turn that has its outcome, under its own model, and what it spent on each model. It is safe to repeat.
// Of several calls for one turn, the first counts.
func (l *Ledger) AddTurn(ctx context.Context, turn model.Turn, byModel map[string]model.Spent) error {
	return l.add(ctx, turn.Tenant, turnEntry(turn, byModel))
}

// AddStretch counts a stretch that is over. It is safe to repeat.
func (l *Ledger) AddStretch(ctx context.Context, env model.Environment, stretch model.Stretch) error {
	for _, e := range stretchEntries(env, stretch) {
		if err := l.add(ctx, env.Tenant, e); err != nil {
			return err
		}
	}
	return nil
}

func (l *Ledger) add(ctx context.Context, tenant string, e entry) error {
	day := dayOf(tenant, e.At)
	msg := l.seal(day.subject(), e)
	// The id only saves space. The server drops a repeat that comes within two minutes, and readers drop any other.
	msg.Header.Set(jetstream.MsgIDHeader, e.ID+"."+day.date)
	return l.stream.Publish(ctx, msg)
}

func (l *Ledger) seal(subject string, value any) *nats.Msg {
	msg := nats.NewMsg(subject)
	msg.Data = l.keyring.Seal(subject, jsonx.MustMarshal(value))
	return msg
}

func (l *Ledger) unseal(msg jsio.Message, value any) error {
	plain, err := l.keyring.Open(msg.Subject, msg.Data)
	if err == nil {
		err = jsonx.Unmarshal(plain, value)
	}
	if err != nil {
		return fmt.Errorf("read message %d of the ledger: %w", msg.Sequence, err)
	}
	return nil
}

// tenantDay is one tenant's part of a day in UTC.
type tenantDay struct{ tenant, date string }

func dayOf(tenant string, at time.Time) tenantDay {
	return tenantDay{tenant, at.UTC().Format(time.DateOnly)}
}

// subject is where the day's entries are.
func (d tenantDay) subject() string { return subjectPrefix + d.tenant + "." + d.date }

// storedDays returns the days on which a tenant has entries.
func (l *Ledger) storedDays(ctx context.Context, tenant string) (map[tenantDay]bool, error) {
	prefix := subjectPrefix + tenant + "."
	info, err := l.stream.Info(ctx, jetstream.WithSubjectFilter(prefix+"*"))
	if err != nil {
		return nil, err
	}
	days := map[tenantDay]bool{}
	for subject := range info.State.Subjects {
		days[tenantDay{tenant, strings.TrimPrefix(subject, prefix)}] = true
	}
	return days, nil
}

// lastSequence returns the sequence of a day's last entry, or 0 if there is none.
func (l *Ledger) lastSequence(ctx context.Context, day tenantDay) (uint64, error) {
	last, err := l.stream.Last(ctx, day.subject())
	if errors.Is(err, jsio.ErrNoMessage) {
		return 0, nil
	}
	return last.Sequence, err
}

// counted holds the ids of a day's entries that have been counted.
type counted map[string]bool

// first marks an entry as counted, and reports whether it was not before.
func (c counted) first(e entry) bool {
	before := c[e.ID]
	c[e.ID] = true
	return !before
}

// read calls visit with a day's entries after one sequence, and through another.
func (l *Ledger) read(ctx context.Context, day tenantDay, after, through uint64, visit func(entry)) error {
	if after >= through {
		return nil
	}
	for msg, err := range l.stream.Scan(ctx, day.subject(), after+1) {
		var e entry
		if err == nil {
			err = l.unseal(msg, &e)
		}
		if err != nil {
			return err
		}
		visit(e)
		if msg.Sequence >= through {
			break
		}
	}
	return nil
}
