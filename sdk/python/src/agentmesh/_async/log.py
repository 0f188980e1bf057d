"""Reads a turn's log."""

from collections.abc import AsyncIterator

from agentmesh._async.runtime import sleep
from agentmesh._async.transport import AsyncTransport, Request
from agentmesh._bridges import segment
from agentmesh._retry import Retry
from agentmesh._sse import Messages, event_in
from agentmesh.errors import InternalError, MeshError
from agentmesh.types import Result, ResultEvent, StartTurnReply, TurnEvent

_SILENCE_SECONDS = 50  # This spans several of a bridge's heartbeats.


class AsyncRun:
    """A turn that the mesh has admitted. It runs whether or not anybody reads it. Iterate over it for its events."""

    def __init__(self, transport: AsyncTransport, reply: StartTurnReply, last_event_id: str | None) -> None:
        self.id = reply.control_ref.run_id
        self.control_ref = reply.control_ref
        self.creation = reply.creation
        """This is "replayed" if the turn_id had been used before."""
        self._transport = transport
        self._last_event_id = last_event_id

    def __aiter__(self) -> AsyncIterator[TurnEvent]:
        """Yield the turn's events as turn.follow does. Each loop reads the log anew."""
        return follow(self._transport, self.id, self._last_event_id)

    async def result(self) -> Result:
        """Wait for the turn's end, as turn.result does."""
        return await result_of(self._transport, self.id)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id}>"


async def follow(transport: AsyncTransport, run_id: str, last_event_id: str | None) -> AsyncIterator[TurnEvent]:
    path = f"/v1/turns/{segment('runId', run_id)}/events"
    retry = Retry(transport.retry_for)
    while True:
        try:
            request = Request("GET", path, _SILENCE_SECONDS, query={"lastEventId": last_event_id or ""})
            async with transport.open(request) as answer:
                if answer.response.status_code == 204:  # The cursor is that of the result.
                    return
                answer.expect("text/event-stream")
                messages = Messages()
                async for chunk in answer.chunks():
                    for message in messages.feed(chunk):
                        retry.succeeded()
                        event = event_in(message)
                        if event is None:
                            continue
                        last_event_id = event.id
                        yield event
                        if event.type == "result":
                            return
                raise answer.broke_off()
        except MeshError as error:
            pause = retry.pause_after(error)
        await sleep(pause)


async def result_of(transport: AsyncTransport, run_id: str) -> Result:
    pieces, last = [], None
    async for last in follow(transport, run_id, None):
        pieces.append(last.text)
    if not isinstance(last, ResultEvent):
        raise InternalError("the turn's log has no result")
    # The event's own text may be cut, and the deltas have all of it.
    text = "".join(pieces)
    whole = {"text": text, "truncated": None} if text else {}
    return last.data.model_copy(update={**whole, "usage": last.usage})
