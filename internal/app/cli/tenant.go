package cli

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
	"github.com/agentmesh/agentmesh/internal/app/deploy"
	"github.com/agentmesh/agentmesh/internal/model"
	"github.com/agentmesh/agentmesh/internal/util/shellword"
)

// tenantCommands is the group tenant.
type tenantCommands struct{ ui *stdio }

func (c tenantCommands) group() *cobra.Command {
	return operatorGroup("tenant", "Manage tenants, their limits and their tokens",
		c.addTenantCommand(), c.listTenantsCommand(), c.limitCommand(), c.newTokenCommand(), c.revokeCommand())
}

// change changes a tenant that is registered.
func (o operator) change(ctx context.Context, name string, change func(*model.Tenant) error) (model.Tenant, error) {
	if o.Tenants.Get(name).Name == "" {
		return model.Tenant{}, fmt.Errorf("there is no tenant %.64q; see: agentmesh tenant ls", name)
	}
	return o.Tenants.Change(ctx, name, func(tenant *model.Tenant, _ bool) error { return change(tenant) })
}

func (o operator) newToken(ctx context.Context, name string) (token, id string, _ error) {
	const maxTokens = 100
	token, stored := o.Tenants.NewToken(name)
	_, err := o.change(ctx, name, func(tenant *model.Tenant) error {
		if len(tenant.Tokens) >= maxTokens {
			return fmt.Errorf("the tenant has the limit of %d tokens; revoke one", maxTokens)
		}
		if !slices.ContainsFunc(tenant.Tokens, func(other model.BearerToken) bool { return other.ID == stored.ID }) {
			tenant.Tokens = append(tenant.Tokens, stored)
		}
		return nil
	})
	return token, stored.ID, err
}

func (c tenantCommands) addTenantCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "add NAME",
		Short: "Give a tenant a NATS account and a bearer token, with no restart",
		Long: `Give a tenant a NATS account and a bearer token, with no restart. It prints them as variables.
It is safe to repeat. The token is printed only when it is made.`,
		Args: cobra.ExactArgs(1),
	}
	renew := command.Flags().Bool("new-password", false, "replace the tenant's NATS password, which disconnects its clients")
	command.RunE = asOperator(func(ctx context.Context, o operator, args []string) (err error) {
		var added struct {
			deploy.Account
			Token string `json:"token,omitzero"`
		}
		name, text := args[0], ""
		added.Tenant = name
		if err := events.CheckTenant(name); err != nil {
			return err
		}
		if o.deployment == nil {
			c.ui.note("with no --dir, the NATS account is for you to add")
		} else {
			added.Account, err = o.deployment.AddAccount(ctx, name, *renew)
			if err != nil {
				return err
			}
			text = fmt.Sprintf("AGENTMESH_URL=%s\nAGENTMESH_NATS_CA=%s\n", shellword.Quote(added.URL), shellword.Quote(added.CA))
		}
		if err := o.Tenants.Register(ctx, name); err != nil {
			return err
		}
		if err := o.Tenants.Refresh(ctx); err != nil {
			return err
		}
		if len(o.Tenants.Get(name).Tokens) == 0 {
			if added.Token, _, err = o.newToken(ctx, name); err != nil {
				return err
			}
			text += "AGENTMESH_TOKEN=" + added.Token + "\n"
		}
		return c.ui.print(added, text)
	})
	return command
}

func (c tenantCommands) printTenants(tenants ...model.Tenant) error {
	rows := [][]string{{"NAME", "ENVIRONMENTS", "TURNS", "RATE", "STORED BYTES", "MONTHLY CALLS/TOKENS/USD", "TOKENS"}}
	for i, tenant := range tenants {
		var ids []string
		tenants[i].Tokens = nil
		for _, token := range tenant.Tokens {
			ids = append(ids, token.ID)
			tenants[i].Tokens = append(tenants[i].Tokens, model.BearerToken{ID: token.ID, CreatedAt: token.CreatedAt})
		}
		l, budget := tenant.Limits, tenant.Limits.Monthly
		monthly := []string{limitCell(float64(budget.MaxModelCalls)), limitCell(float64(budget.MaxTokens)), limitCell(budget.MaxCostUSD)}
		rows = append(rows, []string{
			tenant.Name, limitCell(float64(l.Environments)), limitCell(float64(l.Turns)), limitCell(l.Rate),
			limitCell(float64(l.StoredBytes)), strings.Join(monthly, "/"), strings.Join(ids, " "),
		})
	}
	return c.ui.print(map[string][]model.Tenant{"tenants": tenants}, table(rows...))
}

func (c tenantCommands) listTenantsCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List tenants, with their limits and the ids of their tokens",
		Args:    noArguments,
		RunE: asOperator(func(_ context.Context, o operator, _ []string) error {
			var tenants []model.Tenant
			for _, name := range o.Tenants.Names() {
				tenants = append(tenants, o.Tenants.Get(name))
			}
			return c.printTenants(tenants...)
		}),
	}
}

func (c tenantCommands) limitCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "limit NAME",
		Short: "Set a tenant's limits; 0 lifts one, and those not given stay",
		Args:  cobra.ExactArgs(1),
	}
	var given model.Limits
	flags := command.Flags()
	flags.IntVar(&given.Environments, "environments", 0, "live environments")
	flags.IntVar(&given.Turns, "turns", 0, "turns that are queued or running")
	flags.Float64Var(&given.Rate, "rate", 0, "requests a second, at each coordinator")
	flags.Int64Var(&given.StoredBytes, "stored-bytes", 0, "bytes of logs and inputs within their retention")
	var monthly budgetFlags
	monthly.define(flags, "monthly", "in each calendar month")
	command.RunE = asOperator(func(ctx context.Context, o operator, args []string) error {
		if !limitsInRange(given) {
			return fmt.Errorf("a limit cannot be negative, and those on environments and turns are at most %d", model.MaxCountLimit)
		}
		tenant, err := o.change(ctx, args[0], func(tenant *model.Tenant) (err error) {
			setIf(flags.Changed("environments"), &tenant.Limits.Environments, given.Environments)
			setIf(flags.Changed("turns"), &tenant.Limits.Turns, given.Turns)
			setIf(flags.Changed("rate"), &tenant.Limits.Rate, given.Rate)
			setIf(flags.Changed("stored-bytes"), &tenant.Limits.StoredBytes, given.StoredBytes)
			tenant.Limits.Monthly, err = monthly.over(tenant.Limits.Monthly)
			return err
		})
		if err != nil {
			return err
		}
		return c.printTenants(tenant)
	})
	return command
}

func limitsInRange(l model.Limits) bool {
	countsInRange := min(l.Environments, l.Turns) >= 0 && max(l.Environments, l.Turns) <= model.MaxCountLimit
	rateInRange := l.Rate >= 0 && l.Rate <= math.MaxInt32 // False for NaN too.
	return countsInRange && rateInRange && l.StoredBytes >= 0
}

func setIf[T any](given bool, setting *T, value T) {
	if given {
		*setting = value
	}
}

func (c tenantCommands) newTokenCommand() *cobra.Command {
	return &cobra.Command{
		Use: "token NAME", Short: "Print another bearer token for a tenant", Args: cobra.ExactArgs(1),
		RunE: asOperator(func(ctx context.Context, o operator, args []string) error {
			token, id, err := o.newToken(ctx, args[0])
			if err != nil {
				return err
			}
			c.ui.note("its id is %s", id)
			return c.ui.print(map[string]string{"id": id, "token": token}, token+"\n")
		}),
	}
}

func (c tenantCommands) revokeCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "revoke NAME [TOKEN-ID]",
		Short: "Revoke all of a tenant's scoped tokens, and one of its bearer tokens if an id is given",
		Long: `Revoke all of a tenant's scoped tokens, and one of its bearer tokens if an id is given.
The scoped ones go too because any of them may have been made with that token. Pages get new ones by themselves.`,
		Args: cobra.RangeArgs(1, 2),
		RunE: asOperator(func(ctx context.Context, o operator, args []string) error {
			named := func(token model.BearerToken) bool { return slices.Contains(args[1:], token.ID) }
			if tenant := o.Tenants.Get(args[0]); len(args) == 2 && tenant.Name != "" && !slices.ContainsFunc(tenant.Tokens, named) {
				return errors.New("the tenant has no token with that id; see: agentmesh tenant ls")
			}
			_, err := o.change(ctx, args[0], func(tenant *model.Tenant) error {
				tenant.Tokens = slices.DeleteFunc(tenant.Tokens, named)
				tenant.Generation++
				return nil
			})
			if err != nil {
				return err
			}
			return c.ui.print(contract.Empty{}, "revoked\n")
		}),
	}
}
