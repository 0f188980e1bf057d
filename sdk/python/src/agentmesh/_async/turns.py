"""Streams of events, and answers to an agent's requests."""

import time
from collections.abc import AsyncIterator, Mapping
from typing import Literal

from agentmesh import types
from agentmesh._async import log
from agentmesh._async.operations import AsyncEventOperations, AsyncInteractionOperations, AsyncTurnOperations
from agentmesh._async.transport import POLL_MS
from agentmesh.errors import FailedPreconditionError, InvalidArgumentError, UnavailableError


class AsyncTurns(AsyncTurnOperations):
    def follow(self, run_id: str, *, last_event_id: str | None = None) -> AsyncIterator[types.TurnEvent]:
        """Yield a turn's events after last_event_id, stored and then live, each once, through its result.

        It resumes by itself after a lost connection, bridge or mesh. Leaving the loop does not cancel the turn.
        """
        return log.follow(self._transport, run_id, last_event_id)

    async def result(self, run_id: str) -> types.Result:
        """Wait for a turn's end. The text is whole, however long. A turn that fails is no error: check success."""
        return await log.result_of(self._transport, run_id)


class AsyncEvents(AsyncEventOperations):
    async def watch(self, *, last_event_id: str | None = None, max_age_ms: int | None = None) -> AsyncIterator[types.LifecycleEvent]:
        """Yield the tenant's lifecycle events, each once, for as long as the loop goes on. It resumes by itself.

        Without last_event_id it begins max_age_ms before the loop does, or else with the oldest event that is kept.
        """
        began = time.monotonic()

        async def poll() -> types.ListEventsReply:
            # The age grows with each attempt, so that what happened while the mesh was away is not left out.
            age = None if max_age_ms is None else max_age_ms + 1 + int((time.monotonic() - began) * 1000)
            request = types.ListEventsRequest(last_event_id=last_event_id, max_age_ms=age, wait_ms=POLL_MS)
            return await self._transport.call_once("event.list", request.to_dict(), types.ListEventsReply)

        while True:
            page = await self._transport.persist(poll)
            for event in page.events:
                yield event
            last_event_id = page.last_event_id or last_event_id


class AsyncInteractions(AsyncInteractionOperations):
    """Unlike respond, the methods here raise an error unless the agent gets the answer that they were given."""

    async def grant(self, run_id: str, request_id: str, grant: Literal["allow_once", "allow_session", "allow_always", "deny"]) -> None:
        """Answer a request for permission."""
        await self.answer(run_id, request_id, {"grant": [grant]})

    async def answer(self, run_id: str, request_id: str, data: Mapping[str, str | float | bool | list[str]] | None = None) -> None:
        """Answer a question with a value for each of its fields, or approve a plan.

        A select field takes a list, even for one choice. A plan's feedback sends it back. An answer that does not fit
        raises InvalidArgumentError, and leaves the request open.
        """
        await self._settle(run_id, types.InteractionResponse(id=request_id, outcome="accepted", data=dict(data or {})))

    async def decline(self, run_id: str, request_id: str) -> None:
        """Decline a question, a plan or a request for permission."""
        await self._settle(run_id, types.InteractionResponse(id=request_id, outcome="declined"))

    async def _settle(self, run_id: str, response: types.InteractionResponse) -> None:
        body = types.RespondRequest(run_id=run_id, response=response).to_dict()

        async def attempt() -> None:
            reply = await self._transport.call_once("interaction.respond", body, types.RespondReply)
            if reply.status in ("accepted", "already_resolved_same"):
                return
            message = f"the answer was not taken: {reply.message or reply.status}"
            if reply.retryable:
                raise UnavailableError(message, retryable=True)
            raise (InvalidArgumentError if reply.status == "invalid_response" else FailedPreconditionError)(message)

        await self._transport.persist(attempt)
