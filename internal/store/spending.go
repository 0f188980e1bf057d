package store

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/util/jsonx"
	"github.com/agentmesh/agentmesh/kv"
)

// Tallies holds the record of each turn's calls of its model.
type Tallies struct{ table kv.Table[model.Tally] }

// Tallies returns the tallies of all turns.
func (s *Store) Tallies() Tallies { return Tallies{table[model.Tally](s)} }

func tallyKey(tenant, runID string) string { return "tally." + tenant + "." + kv.Hash(runID) }

// Get returns a turn's tally. It has no run id if none is stored.
func (s Tallies) Get(ctx context.Context, tenant, runID string) (model.Tally, error) {
	return getOrZero(ctx, s.table, tallyKey(tenant, runID))
}

// Change changes a turn's tally as [kv.Table.Upsert] does, and returns it as it then is.
func (s Tallies) Change(ctx context.Context, terms model.Terms, change func(*model.Tally) error) (model.Tally, error) {
	row, err := s.table.Upsert(ctx, tallyKey(terms.Tenant, terms.RunID), func(tally *model.Tally, _ bool) error {
		tally.Terms = terms
		return change(tally)
	})
	return row.Value, err
}

// Await returns a turn's tally once done accepts it, or kv.ErrNotFound if none is stored.
func (s Tallies) Await(ctx context.Context, terms model.Terms, done func(model.Tally) bool) (model.Tally, error) {
	row, err := s.table.Await(ctx, tallyKey(terms.Tenant, terms.RunID), done)
	return row.Value, err
}

// Delete is safe to repeat.
func (s Tallies) Delete(ctx context.Context, terms model.Terms) error {
	return deleteIfStored(ctx, s.table, tallyKey(terms.Tenant, terms.RunID))
}

// Accounts holds what counts against the budgets that turns share. An account's name is an environment's id, or a month.
type Accounts struct{ table kv.Table[model.Account] }

// Accounts returns the accounts of all tenants.
func (s *Store) Accounts() Accounts { return Accounts{table[model.Account](s)} }

func accountKey(tenant, name string) string { return "account." + tenant + "." + kv.Hash(name) }

// Get returns an account, which is empty if it has had no call.
func (s Accounts) Get(ctx context.Context, tenant, name string) (model.Account, error) {
	return getOrZero(ctx, s.table, accountKey(tenant, name))
}

// Change changes an account as [kv.Table.Upsert] does.
func (s Accounts) Change(ctx context.Context, tenant, name string, change func(*model.Account) error) error {
	_, err := s.table.Upsert(ctx, accountKey(tenant, name), func(account *model.Account, _ bool) error { return change(account) })
	return err
}

// Delete is safe to repeat.
func (s Accounts) Delete(ctx context.Context, tenant, name string) error {
	return deleteIfStored(ctx, s.table, accountKey(tenant, name))
}

// PriceLists holds every list of prices that a coordinator was started with, under a name that follows from its content.
// A turn names the list that it was admitted with, so its prices are the same at every role, and never change while it runs.
type PriceLists struct {
	table   kv.Table[model.Prices]
	keyring *kv.Keyring
	latest  atomic.Pointer[namedPrices]
}

type namedPrices struct {
	name   string
	prices model.Prices
}

// NewPriceLists returns the lists, with a cache of its own for the one that was last read.
func (s *Store) NewPriceLists() *PriceLists {
	return &PriceLists{table: kv.NewTable[model.Prices](s.registry, s.Keyring), keyring: s.Keyring}
}

// NameOf returns a list's name. That of an empty list is "".
func (s *PriceLists) NameOf(prices model.Prices) string {
	if len(prices) == 0 {
		return ""
	}
	return s.keyring.Digest("prices", string(jsonx.MarshalStably(prices)))
}

// Put stores a list, unless it is stored.
func (s *PriceLists) Put(ctx context.Context, prices model.Prices) error {
	name := s.NameOf(prices)
	_, err := s.Get(ctx, name)
	if errors.Is(err, kv.ErrNotFound) {
		return s.table.Put(ctx, "prices."+name, prices)
	}
	return err
}

// Get returns a list. The caller must not change it.
func (s *PriceLists) Get(ctx context.Context, name string) (model.Prices, error) {
	if name == "" {
		return nil, nil
	}
	if latest := s.latest.Load(); latest != nil && latest.name == name {
		return latest.prices, nil
	}
	row, err := s.table.Get(ctx, "prices."+name)
	if err == nil {
		s.latest.Store(&namedPrices{name, row.Value})
	}
	return row.Value, err
}
