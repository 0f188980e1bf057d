package generate

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agentmesh/agentmesh/contract"
	"github.com/agentmesh/agentmesh/events"
)

// PythonTable returns a module with what a client must know of each operation to send it and to retry it.
func PythonTable() []byte {
	var out bytes.Buffer
	out.WriteString(pythonHeader + "from agentmesh._operation import Operation\n\n")
	fmt.Fprintf(&out, "MAX_MESSAGE_BYTES = %d\nMAX_ATTACHMENT_BYTES = %d\nMAX_TRANSFER_BYTES = %d\nMAX_TRANSFER_SECONDS = %g\n\n",
		contract.MaxMessageBytes, contract.MaxAttachmentBytes, contract.MaxTransferBytes, contract.MaxTransferTime.Seconds())
	out.WriteString("OPERATIONS = {\n")
	for _, op := range events.Operations() {
		if op.Streamed {
			continue
		}
		empty := []byte("{}")
		wait := op.WaitOf(empty, contract.MaxCreateWait)
		fmt.Fprintf(&out, "    %q: Operation(key=%q, default_wait=%g, max_wait=%g, overhead=%g),\n",
			op.Name, op.Key.Field, wait.Seconds(), op.MaxWait.Seconds(), (op.ReplyTimeout(empty, contract.MaxCreateWait) - wait).Seconds())
	}
	out.WriteString("}\n")
	return out.Bytes()
}

const pythonOperationsOpening = `"""A class for each noun of the protocol, with a method for each of its operations."""

from __future__ import annotations

import builtins
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from agentmesh import types as api
from agentmesh._async import procedures
from agentmesh._async.log import AsyncRun
from agentmesh._async.transport import AsyncResource
from agentmesh._model import OR_ANY_STRING
`

// procedure is a function in procedures.py that carries an operation out, where one request is not enough.
type procedure struct {
	name string
	// returns is empty if the function returns the operation's reply.
	returns string
	note    string
}

const (
	createNote = "It returns once the environment runs, unless wait is False."
	branchNote = "Unlike the mesh, this method waits ten minutes by default. The status is unknown only after that."
)

var procedures = map[string]procedure{
	events.EnvCreate:        {name: "create_environment", note: createNote},
	events.ExactCreate:      {name: "create_environment", note: createNote},
	events.TurnStart:        {name: "start_turn", returns: "AsyncRun", note: "It returns once the turn is admitted."},
	events.CheckpointCreate: {name: "branch", note: branchNote},
	events.ForkCreate:       {name: "branch", note: branchNote},
	events.UsageSummary:     {name: "summarize_usage", note: "The reply has the groups of all pages."},
	events.TerminalAttach:   {name: "attach_terminal"},
	events.TerminalDetach:   {name: "until_known"},
	events.TerminalClose:    {name: "until_known"},
	events.TerminalInput:    {name: "type_input", note: "It is retried only if it has a seq."},
}

// pythonDefaults gives a default to some members that the protocol requires, by operation and member.
var pythonDefaults = map[[2]string]string{
	{events.ForkCreate, "placement"}:  `api.Placement(kind="provider")`,
	{events.ForkDestroy, "kind"}:      `"fork"`,
	{events.CheckpointDelete, "kind"}: `"checkpoint"`,
}

// PythonOperations returns a module with an asynchronous method for each operation.
func (a *API) PythonOperations() []byte {
	classes := map[string]string{}
	for _, op := range events.Operations() {
		if !op.Streamed {
			noun, _, _ := strings.Cut(op.Name, ".")
			classes[noun] += a.pythonMethod(op)
		}
	}
	out := bytes.NewBufferString(pythonHeader + pythonOperationsOpening)
	for _, noun := range slices.Sorted(maps.Keys(classes)) {
		fmt.Fprintf(out, "\n\nclass Async%sOperations(AsyncResource):%s", capitalized(noun), classes[noun])
	}
	return out.Bytes()
}

func (a *API) pythonMethod(op events.Operation) string {
	_, verb, _ := strings.Cut(op.Name, ".")
	var parameters signature
	request := a.pythonRequest(op, nameOf(op.Request), "        ", &parameters)
	keyword, returns, call := a.pythonCall(op)
	summary := strings.TrimSpace(op.Summary + ". " + procedures[op.Name].note)
	return fmt.Sprintf("\n    %s %s(\n%s    ) -> %s:\n%s        message = %s\n        %s\n",
		keyword, verb, parameters.declaration(), returns, docstring("        ", summary+parameters.descriptions()), request, call)
}

// pythonRequest returns the expression that builds an object of a request, and adds the parameters that it uses.
// The members of the object that holds the operation's key, such as a create's input, are parameters too.
func (a *API) pythonRequest(op events.Operation, name, indent string, parameters *signature) string {
	s, arguments := a.schemas[name], ""
	for _, member := range s.Properties {
		value := pythonName(member.name)
		if strings.HasPrefix(op.Key.Field, member.name+".") {
			value = a.pythonRequest(op, strings.TrimPrefix(member.Ref, refPrefix), indent+"    ", parameters)
		} else {
			initial := pythonDefaults[[2]string{op.Name, member.name}]
			*parameters = append(*parameters, pythonParameter{member, slices.Contains(s.Required, member.name), initial})
		}
		arguments += fmt.Sprintf("\n%s    %s=%s,", indent, pythonName(member.name), value)
	}
	if arguments != "" {
		arguments += "\n" + indent
	}
	return inTypes(name) + "(" + arguments + ")"
}

// pythonCall returns how a method is defined, what it returns, and its last statement.
// A list that has pages becomes an iterator, and a reply with one member becomes that member.
func (a *API) pythonCall(op events.Operation) (keyword, returns, statement string) {
	reply := a.schemas[nameOf(op.Reply)]
	replyType := inTypes(nameOf(op.Reply))
	call := fmt.Sprintf("await self._transport.call(%q, message, %s)", op.Name, replyType)
	own, hasProcedure := procedures[op.Name]
	if hasProcedure {
		call = fmt.Sprintf("await procedures.%s(self._transport, %q, message)", own.name, op.Name)
	}
	switch {
	case len(reply.Properties) == 0:
		return "async def", "None", call
	case len(reply.Properties) == 1:
		only := reply.Properties[0]
		return "async def", only.annotation(reply.Required != nil), fmt.Sprintf("return (%s).%s", call, pythonName(only.name))
	case reply.member("nextCursor") != nil && !hasProcedure:
		items := reply.Properties[0]
		return "def", "AsyncIterator[" + items.Items.python(inTypes) + "]",
			fmt.Sprintf("return self._transport.items(%q, message, %s, lambda page: page.%s)", op.Name, replyType, pythonName(items.name))
	default:
		return "async def", cmp.Or(own.returns, replyType), "return " + call
	}
}

// inTypes names a type from the module of operations, where a parameter may be called types.
func inTypes(name string) string { return "api." + name }

// annotation is for the inside of a class, where a method may be called list.
func (p property) annotation(required bool) string {
	annotation := strings.ReplaceAll(p.python(inTypes), "list[", "builtins.list[")
	if required {
		return annotation
	}
	return annotation + " | None"
}

type pythonParameter struct {
	property
	required bool
	// initial is the default of a member that the protocol requires.
	initial string
}

type signature []pythonParameter

// declaration returns a method's parameters. What is required can be given by position, and so can a prompt and one id.
func (s signature) declaration() string {
	anyRequired := slices.ContainsFunc(s, func(p pythonParameter) bool { return p.required })
	const self = "        self,\n"
	positional, keywords := self, ""
	for _, p := range s {
		line := "        " + pythonName(p.name) + ": " + p.annotation(p.required)
		leadingID := positional == self && !anyRequired && (p.name == "environmentId" || p.name == "runId")
		switch {
		case p.required && p.initial == "":
			positional += line + ",\n"
		case leadingID || p.name == "prompt":
			positional += line + " = None,\n"
		default:
			keywords += line + " = " + cmp.Or(p.initial, "None") + ",\n"
		}
	}
	if keywords == "" {
		return positional
	}
	return positional + "        *,\n" + keywords
}

// descriptions returns the end of a method's docstring.
func (s signature) descriptions() (text string) {
	for _, p := range s {
		if p.Description != "" {
			text += "\n        - " + p.pythonDescription()
		}
	}
	if text == "" {
		return ""
	}
	return "\n" + text + "\n        "
}
