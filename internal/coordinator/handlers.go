package coordinator

import (
	"golang.org/x/sync/semaphore"

	"github.com/agentmesh/agentmesh/internal/natsx/workercall"
	"github.com/agentmesh/agentmesh/internal/preview"
	"github.com/agentmesh/agentmesh/internal/store"
	"github.com/agentmesh/agentmesh/internal/store/workflow"
	"github.com/agentmesh/agentmesh/internal/webhook"
)

// resource is a group of handlers.
type resource interface {
	// addRoutes adds a handler for each of the resource's operations.
	addRoutes(routes)
}

// newRoutes builds the handlers, and gives each the parts of the store, the steps and the settings that it uses.
func newRoutes(db *store.Store, steps workflow.Steps, config Config) routes {
	workers := workercall.Caller{Conn: db.JetStream.Conn()}
	directory := newProviderDirectory(db.Providers, config)
	secrets := secretHandlers{stored: db.Secrets}
	profiles := profileHandlers{stored: db.Profiles, secrets: secrets, providers: directory}
	evaluations := evaluationHandlers{sets: db.HeldOut, profiles: profiles}
	images := imageHandlers{stored: db.Images}
	budgets := newBudgetHandlers(db, directory, config.Prices)
	billing := billingOwners(config.BillingOwners)
	cleanups := cleanups{operations: db.Operations, keptFor: max(config.CheckpointRetention, config.LogRetention) + config.KeyRetention}

	environments := environmentHandlers{
		records: db.Environments, index: db.Index, steps: steps.Environments, gate: steps.Gate, workers: workers,
	}
	keys := environmentKeys{
		records: db.Environments, index: db.Index, steps: steps, environments: environments,
		providers: directory, secrets: secrets, images: images, budgets: budgets,
		createWait: config.CreateWait, defaultTTL: config.DefaultTTL, defaultIdle: config.DefaultIdle,
		maxLifetime: config.MaxLifetime, keyRetention: config.KeyRetention,
	}
	turns := turnHandlers{
		records: db.Turns, environments: db.Environments, interactions: db.Interactions, sessions: db.Sessions, index: db.Index,
		lineages: db.Lineages(), steps: steps.Turns,
	}

	sandboxes := sandboxHandlers{environments: db.Environments, gate: steps.Gate, workers: workers}
	orders := orderHandlers{
		records: db.Environments, hosts: db.Hosts, steps: steps, providers: directory, environments: environments, wait: config.CreateWait,
	}

	resources := []resource{
		secrets, profiles, evaluations, images, environments, turns, budgets,
		createHandler{
			keys: keys, keyring: db.Keyring, providers: directory, profiles: profiles, evaluations: evaluations,
			checkpoints: db.Checkpoints, billing: billing, noDefault: config.NoDefault,
		},
		retryHandler{keys},
		settingsHandler{environments: db.Environments, providers: directory},
		exactHandlers{keys: keys, keyring: db.Keyring, providers: directory, environments: environments},
		forkHandlers{
			keys: keys, environments: environments, checkpoints: db.Checkpoints, hosts: db.Hosts, providers: directory,
			billing: billing, cleanups: cleanups,
		},
		checkpointHandlers{
			records: db.Checkpoints, turns: db.Turns, environments: db.Environments, index: db.Index, steps: steps,
			snapshots: db.Snapshots, providers: directory, cleanups: cleanups, retention: config.CheckpointRetention,
		},
		&startHandler{
			records: db.Turns, environments: db.Environments, sessions: db.Sessions, index: db.Index, secrets: db.Secrets,
			keyring: db.Keyring, steps: steps, providers: directory, evaluations: evaluations, budgets: budgets,
			logRetention: config.LogRetention, maxLifetime: config.MaxLifetime,
		},
		cancelHandler{
			records: db.Turns, environments: db.Environments, operations: db.Operations, steps: steps.Turns,
			keptFor: config.MaxLifetime + config.LogRetention,
		},
		sessionHandler{turns: db.Turns, environments: db.Environments, index: db.Index, log: db.Log},
		interactionHandler{turns: db.Turns, interactions: db.Interactions},
		sandboxes, orders,
		serviceHandlers{environments: db.Environments, services: db.Services(), workers: workers},
		portHandlers{
			environments: db.Environments, ports: db.Ports(), providers: directory, workers: workers,
			domain: config.PreviewDomain, names: preview.NewNames(db, config.PreviewDomain),
		},
		snapshotHandlers{
			orders: orders, turns: db.Turns, snapshots: db.Snapshots, operations: db.Operations, sandboxes: sandboxes,
			diffs: semaphore.NewWeighted(maxDiffs),
		},
		observationHandlers{environments: environments, turns: turns, providers: directory, workers: workers},
		overviewHandlers{providers: directory, jobs: db.Jobs, events: db.Events},
		usageHandler{steps.Usage},
		webhookHandlers{webhook.New(db, config.webhooks())},
		tokenHandler{environments: db.Environments, turns: db.Turns, tenants: db.Tenants, keyring: db.Keyring},
		newAttestationHandler(db.Environments, config.AttestationVerifier),
	}
	all := routes{}
	for _, r := range resources {
		r.addRoutes(all)
	}
	return all
}
