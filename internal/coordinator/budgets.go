package coordinator

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/agents/catalog"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/kv"
)

// budgetHandlers decide whether budgets can be enforced, and answer env.budget.
type budgetHandlers struct {
	environments store.Records[model.Environment]
	accounts     store.Accounts
	tenants      *store.Tenants
	providers    providerDirectory
	prices       model.Prices
	// pricesName is that under which the other roles find the prices.
	pricesName string
}

func newBudgetHandlers(db *store.Store, providers providerDirectory, prices model.Prices) budgetHandlers {
	return budgetHandlers{
		environments: db.Environments, accounts: db.Accounts(), tenants: db.Tenants, providers: providers,
		prices: prices, pricesName: db.NewPriceLists().NameOf(prices),
	}
}

func (h budgetHandlers) addRoutes(r routes) { r[events.EnvBudget] = decoded(h.budget) }

func (h budgetHandlers) budget(ctx context.Context, cmd command, request contract.BudgetRequest) (contract.BudgetReply, error) {
	row, err := h.environments.Update(ctx, cmd.Tenant, request.EnvironmentID, func(env *model.Environment) error {
		if request.Budget == nil || *request.Budget == env.Budget {
			return kv.ErrUnchanged
		}
		if err := env.RequireLive(); err != nil {
			return err
		}
		if err := env.RequireOrdinary("budget"); err != nil {
			return err
		}
		return h.give(ctx, env, *request.Budget)
	})
	if err != nil {
		return contract.BudgetReply{}, err
	}
	account, err := h.accounts.Get(ctx, cmd.Tenant, request.EnvironmentID)
	return contract.BudgetReply{Budget: row.Value.Budget, Spent: account.Total()}, err
}

// give gives an environment a budget, unless that could not be enforced.
func (h budgetHandlers) give(ctx context.Context, env *model.Environment, budget contract.Budget) error {
	env.Budget = budget
	if !model.LimitsAnything(budget) {
		return nil
	}
	provider, err := h.providers.describe(ctx, env.Provider)
	if err != nil {
		return err
	}
	return catalog.CheckBudget(provider, env.Input, budget, h.prices)
}

// termsFor returns the terms of a new turn, which are nil if it is not metered. It refuses a turn that could avoid a budget.
func (h budgetHandlers) termsFor(
	env model.Environment, runID string, admission catalog.Admission, budget contract.Budget,
) (*model.Terms, error) {
	terms := model.Terms{
		Tenant: env.Tenant, EnvironmentID: env.ID, RunID: runID, Vendor: admission.Vendor, Model: admission.Model, Prices: h.pricesName,
		Budget: budget, EnvironmentBudget: env.Budget,
		TenantBudget: h.tenants.Get(env.Tenant).Limits.Monthly, Month: store.Now().Format("2006-01"),
	}
	if err := admission.CheckBudgets(terms, h.prices); err != nil || !admission.Metered {
		return nil, err
	}
	return &terms, nil
}

// maxPricesBytes keeps a list of prices within one record. That is room for some thousands of models.
const maxPricesBytes = 512 << 10

// readPrices reads the file of --prices.
func readPrices(path string) (prices model.Prices, _ error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxPricesBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxPricesBytes {
		return nil, fmt.Errorf("it is larger than %d KiB; list only the models that you use", maxPricesBytes>>10)
	}
	if err := contract.Decode(text, &prices); err != nil {
		return nil, fmt.Errorf(`%s; it must give dollars for a million tokens, as in {"anthropic/MODEL": {"input": 3, "output": 15}}`,
			contract.Public(err).Message)
	}
	return prices, nil
}
