package cli

import (
	"errors"
	"regexp"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// commandsByOperation holds the commands for the operations that the mesh's errors advise.
var commandsByOperation = map[string]string{
	events.ProviderList:      "providers",
	events.EnvCreate:         "env create",
	events.EnvGet:            "env get",
	events.EnvList:           "env ls",
	events.EnvRetry:          "env retry",
	events.EnvExtend:         "env extend",
	events.EnvBudget:         "env budget",
	events.EnvStop:           "env stop",
	events.EnvWake:           "env wake",
	events.EnvMove:           "env move",
	events.EnvDestroy:        "env rm",
	events.EnvExec:           "env exec",
	events.EnvRead:           "env read",
	events.EnvWrite:          "env write",
	events.EnvFiles:          "env files",
	events.EnvDiff:           "diff",
	events.EnvRestore:        "snapshot restore",
	events.SnapshotList:      "snapshot ls",
	events.TurnStart:         "run",
	events.TurnList:          "turns",
	events.TurnCancel:        "cancel",
	events.CheckpointCreate:  "checkpoint create",
	events.CheckpointList:    "checkpoint ls",
	events.CheckpointDelete:  "checkpoint rm",
	events.SecretPut:         "secret put",
	events.SecretList:        "secret ls",
	events.ProfilePut:        "profile put",
	events.ProfileList:       "profile ls",
	events.WebhookList:       "webhook ls",
	events.WebhookDeliveries: "webhook deliveries",
	events.ServicePut:        "service put",
	events.ServiceList:       "service ls",
	events.ServiceLogs:       "service logs",
	events.ServiceDelete:     "service rm",
	events.PortList:          "port ls",
	events.PortExpose:        "port expose",
	events.PortClose:         "port close",
	events.TokenCreate:       "token",
}

// advisedOperation matches an operation's name where a sentence advises it, and not in a path or in quoted output.
var advisedOperation = regexp.MustCompile(`(?:;|\b(?:see|with|by|use|or|and|then|in|from|send)) [a-z]+\.[a-z]+(?:[ ,;]|$)`)

// explain returns an error's text. Where the mesh advises an operation, it names the command instead.
func explain(err error) string {
	if _, fromMesh := errors.AsType[*contract.Error](err); !fromMesh {
		return err.Error()
	}
	text := printable(err.Error()) // It may hold the output of a setup command.
	return advisedOperation.ReplaceAllStringFunc(text, func(phrase string) string {
		operation := strings.TrimRight(strings.Fields(phrase)[1], ",;")
		if command, known := commandsByOperation[operation]; known {
			return strings.Replace(phrase, operation, "`agentmesh "+command+"`", 1)
		}
		return phrase
	})
}
