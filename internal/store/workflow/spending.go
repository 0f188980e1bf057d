package workflow

import (
	"context"
	"errors"
	"slices"

	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/util/wait"
	"github.com/agentmesh/agentmesh/providers"
)

// Spending keeps the books of turns' calls of their models. A call is entered in its turn's tally first,
// and then in the accounts of any budgets that the turn shares. Every step is safe to repeat.
type Spending struct {
	tallies  store.Tallies
	accounts store.Accounts
	prices   *store.PriceLists
	// changing lets only one goroutine of this process change an account at a time, which saves lost races.
	changing wait.Locks[[2]string]
}

func newSpending(db *store.Store) *Spending {
	return &Spending{tallies: db.Tallies(), accounts: db.Accounts(), prices: db.NewPriceLists()}
}

// Record enters calls that have begun or ended. before, if not nil, is a change that the same write makes first.
// Under a budget, a call that has begun must then get its [Spending.Verdict].
func (s *Spending) Record(
	ctx context.Context, terms model.Terms, before func(*model.Tally) error, calls ...providers.Call,
) (model.Tally, error) {
	prices, err := s.prices.Get(ctx, terms.Prices)
	if err != nil {
		return model.Tally{}, err
	}
	tally, err := s.tallies.Change(ctx, terms, func(tally *model.Tally) error {
		if before != nil {
			if err := before(tally); err != nil {
				return err
			}
		}
		for _, call := range calls {
			tally.Record(call, prices)
		}
		return nil
	})
	if err != nil || !slices.ContainsFunc(calls, func(call providers.Call) bool { return call.End != nil }) {
		return tally, err
	}
	return tally, s.copyToAccounts(ctx, terms)
}

// exhausted is the refusal of a shared budget.
type exhausted string

func (e exhausted) Error() string { return string(e) }

// Verdict reserves a call that has begun in the turn's shared budgets. It returns the tally whose verdict on the call is final.
func (s *Spending) Verdict(ctx context.Context, tally model.Tally, callID string) (model.Tally, error) {
	if tally.Verdict(callID) != "" {
		return tally, nil
	}
	err := s.changeAccounts(ctx, tally.Terms, func(budget model.SharedBudget, account *model.Account, current model.Tally) error {
		tally = current
		if refusal := account.Reserve(budget, current, callID); refusal != "" {
			return exhausted(refusal)
		}
		return nil
	})
	refusal, refused := errors.AsType[exhausted](err)
	if !refused {
		return tally, err
	}
	return s.tallies.Change(ctx, tally.Terms, func(tally *model.Tally) error { return tally.Exceed(callID, string(refusal)) })
}

// changeAccounts changes each account of a turn, and reads the turn's tally in the order that [model.Account] needs.
func (s *Spending) changeAccounts(
	ctx context.Context, terms model.Terms, change func(model.SharedBudget, *model.Account, model.Tally) error,
) error {
	for _, budget := range terms.Shared() {
		unlock, err := s.changing.Lock(ctx, [2]string{terms.Tenant, budget.Account})
		if err != nil {
			return err
		}
		err = s.accounts.Change(ctx, terms.Tenant, budget.Account, func(account *model.Account) error {
			tally, err := s.tallies.Get(ctx, terms.Tenant, terms.RunID)
			if err != nil {
				return err
			}
			return change(budget, account, tally)
		})
		unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

// Close makes a turn's totals final, and settles them in its accounts. It returns an empty tally for a turn that has none.
func (s *Spending) Close(ctx context.Context, turn model.Turn) (model.Tally, error) {
	return s.closeWith(ctx, turn, (*model.Tally).Close)
}

// closeAbandoned is Close for a turn that ends without its worker. On a host, only that worker could have read its last calls.
func (s *Spending) closeAbandoned(ctx context.Context, turn model.Turn) (model.Tally, error) {
	if turn.Host == "" {
		return s.Close(ctx, turn)
	}
	return s.closeWith(ctx, turn, (*model.Tally).CloseUnread)
}

func (s *Spending) closeWith(ctx context.Context, turn model.Turn, closing func(*model.Tally) error) (model.Tally, error) {
	if turn.Terms == nil || turn.StartedAt().IsZero() {
		return model.Tally{}, nil
	}
	tally, err := s.tallies.Change(ctx, *turn.Terms, closing)
	if err != nil {
		return tally, err
	}
	return tally, s.copyToAccounts(ctx, *turn.Terms)
}

func (s *Spending) copyToAccounts(ctx context.Context, terms model.Terms) error {
	return s.changeAccounts(ctx, terms, func(_ model.SharedBudget, account *model.Account, tally model.Tally) error {
		return account.Copy(tally)
	})
}
