"""The operations for which one request is not enough. The generated methods call these."""

import time

from agentmesh import types
from agentmesh._async.log import AsyncRun
from agentmesh._async.transport import POLL_MS, AsyncTransport
from agentmesh._operation import new_key
from agentmesh.errors import DeadlineExceededError, FailedPreconditionError, GoneError, MeshError, UnavailableError

_START_SECONDS = 600
"""How long a create waits for its outcome. It allows for a clone and a set-up, and is the longest that a mesh waits."""


def _poll_ms(deadline: float) -> int:
    """Return the wait of the next poll, which does not pass the deadline."""
    return int(max(0, min(POLL_MS, (deadline - time.monotonic()) * 1000)))


async def create_environment(
    transport: AsyncTransport, op: str, request: types.CreateRequest | types.CreateExactRequest
) -> types.CreateReply:
    """Create without a wait and then poll, because a create that was retried after a failure would be a new attempt."""
    reply = await transport.call(op, request.model_copy(update={"wait": False}), types.CreateReply)
    # With a key of the client's own, whichever attempt got through was this call's.
    creation = reply.creation if request.input.idempotency_key else "created"
    environment = reply.environment if request.wait is False else await _running(transport, reply.environment)
    return reply.model_copy(update={"creation": creation, "environment": environment})


async def _running(transport: AsyncTransport, environment: types.Environment) -> types.Environment:
    deadline = time.monotonic() + _START_SECONDS
    details = types.ErrorDetails(environment_id=environment.id)
    while environment.status != "running":
        poll = types.GetEnvironmentRequest(environment_id=environment.id, wait_ms=_poll_ms(deadline))
        environment = (await transport.call("env.get", poll, types.EnvironmentReply)).environment
        described = f"environment {environment.id} is {environment.status}"
        match environment.status:
            case "running":
                pass
            case "stopping" | "stopped" | "waking":
                wake = types.EnvironmentRequest(environment_id=environment.id)
                return (await transport.call("env.wake", wake, types.EnvironmentReply)).environment
            case _ if environment.error:
                error = MeshError.from_info(environment.error)
                error.details = error.details.model_copy(update={"environment_id": environment.id})
                raise error
            case "failed" | "destroying" | "destroyed" | "expired":
                raise GoneError(f"{described}; create another under a new key", details=details)
            case "unknown":
                raise FailedPreconditionError(f"{described}, since its sandbox does not answer", retryable=True, details=details)
            case _ if time.monotonic() >= deadline:
                advice = f"check that provider {environment.provider} has a worker"
                raise DeadlineExceededError(f"{described} after {_START_SECONDS:g} s; {advice}", details=details)
    return environment


async def start_turn(transport: AsyncTransport, op: str, request: types.StartTurnRequest) -> AsyncRun:
    reply = await transport.call(op, request, types.StartTurnReply)
    if request.turn.turn_id is None and request.turn.control_ref is None:
        reply = reply.model_copy(update={"creation": "created"})  # Whichever attempt got through was this call's.
    return AsyncRun(transport, reply, request.turn.last_event_id)


async def branch(transport: AsyncTransport, op: str, request: types.CheckpointRequest | types.ForkRequest) -> types.BranchReply:
    """Create a checkpoint or a fork without a wait and then poll its key, for the same reason as an environment."""
    deadline = time.monotonic() + (_START_SECONDS if request.wait_ms is None else request.wait_ms / 1000)
    reply = await transport.call(op, request.model_copy(update={"wait_ms": 0}), types.BranchReply)
    created = request.idempotency_key is None or reply.admitted or reply.status == "created"
    key = types.LookupRequest(idempotency_key=reply.idempotency_key, request_digest=reply.request_digest)
    while reply.status == "unknown" and time.monotonic() < deadline:
        poll = key.model_copy(update={"wait_ms": _poll_ms(deadline)})
        reply = await transport.call(op.replace(".create", ".lookup"), poll, types.BranchReply)
    if reply.status == "not_found":
        raise MeshError.from_info(reply.error) if reply.error else GoneError("what the key stood for is gone")
    if reply.status in ("conflict", "unknown"):
        return reply
    return reply.model_copy(update={"status": "created" if created else "replayed"})


async def summarize_usage(transport: AsyncTransport, op: str, request: types.UsageSummaryRequest) -> types.UsageSummary:
    first = await transport.call(op, request, types.UsageSummary)
    if not first.next_cursor:
        return first
    request = request.model_copy(update={"cursor": first.next_cursor})
    others = [group async for group in transport.items(op, request, types.UsageSummary, lambda page: page.groups)]
    return first.model_copy(update={"groups": first.groups + others, "next_cursor": None})


async def attach_terminal(transport: AsyncTransport, op: str, request: types.AttachRequest) -> types.TerminalReply:
    """Name the connection, which then opens only one terminal however often it is sent."""
    request = request.model_copy(update={"connection_id": request.connection_id or new_key()})
    return await until_known(transport, op, request)


async def until_known(transport: AsyncTransport, op: str, request: types.AttachRequest | types.TerminalRequest) -> types.TerminalReply:
    """Retry a terminal's request for as long as its sandbox does not answer."""

    async def attempt() -> types.TerminalReply:
        reply = await transport.call_once(op, request.to_dict(), types.TerminalReply)
        if reply.status == "unknown":
            details = types.ErrorDetails.model_validate({"reason": reply.reason})
            raise UnavailableError(reply.message or "the sandbox did not answer", retryable=True, details=details)
        return reply

    return await transport.persist(attempt)


async def type_input(transport: AsyncTransport, op: str, request: types.TerminalInputRequest) -> types.Empty:
    if not request.seq:  # The mesh could not tell a retry from more input.
        return await transport.call_once(op, request.to_dict(), types.Empty)
    return await transport.call(op, request, types.Empty)
