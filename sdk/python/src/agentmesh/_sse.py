"""The reader of a bridge's server-sent events."""

from pydantic import TypeAdapter

from agentmesh.errors import MeshError
from agentmesh.types import ErrorBody, TurnEvent

_TURN_EVENT: TypeAdapter[TurnEvent] = TypeAdapter(TurnEvent)


class Messages:
    """Cuts a stream into its messages. It splits bytes, since str.splitlines would also split at a U+2028 in a text."""

    def __init__(self) -> None:
        self._unfinished = b""

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the messages that a chunk completes. One that a broken connection has cut short is never returned."""
        *whole, self._unfinished = (self._unfinished + chunk).split(b"\n\n")
        # Even a bridge that cannot read the log opens the stream with this advice, so it is no sign of health.
        return [message for message in whole if not message.startswith(b"retry:")]


def event_in(message: bytes) -> TurnEvent | None:
    """Return a message's event, or None for a heartbeat. Raise the error that it carries, if it does."""
    fields = {name: value for name, _, value in (line.partition(b": ") for line in message.split(b"\n"))}
    if fields.get(b"event") == b"error":
        raise MeshError.from_info(ErrorBody.model_validate_json(fields[b"data"]).error)
    return _TURN_EVENT.validate_json(fields[b"data"]) if b"data" in fields else None
