#!/bin/sh
# Creates a sandbox and prints a turn, with the nats CLI and jq.
#   AGENTMESH_URL=nats://dev:password@127.0.0.1:4222 sh examples/nats/cli.sh
set -eu

tenant=${AGENTMESH_URL#*://}
tenant=${tenant%%:*}

# call OPERATION DATA sends a command, and prints the data of its reply. The mesh accepts plain JSON in place of a CloudEvent.
call() {
	nats --server "$AGENTMESH_URL" request --raw --no-templates --timeout 140s "mesh.$tenant.cmd.$1" "$2" |
		jq -ce 'if .type == "agentmesh.error.v1" then error(.data.message) else .data end'
}

# The key and the turn id make a second run of this script print the same turn.
reply=$(call env.create '{"input": {"idempotencyKey": "example"}}')
request=$(printf %s "$reply" | jq '{environmentId: .environment.id, turn: {turnId: "cli", prompt: "echo hello from the CLI"}}')
reply=$(call turn.start "$request")
request=$(printf %s "$reply" | jq '{runId: .controlRef.runId, waitMs: 30000}')

while [ -n "$request" ]; do
	page=$(call turn.events "$request")
	printf %s "$page" | jq -j '.events[] | select(.type == "message.part.updated") | .data.delta // ""'
	# Ask for the events after the last one. The request is empty once the log is done.
	request=$(printf %s "$page" |
		jq --argjson last "$request" 'select(.done | not) | $last + {lastEventId: (.events[-1].id // $last.lastEventId)}')
done
