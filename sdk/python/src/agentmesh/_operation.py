"""A row of the table of operations."""

import secrets
from dataclasses import dataclass
from typing import Any


def new_key() -> str:
    """Return a key that no other call has."""
    return secrets.token_hex(16)


@dataclass(frozen=True)
class Operation:
    """What a client must know to send an operation. The times are in seconds."""

    key: str
    """The dotted path of the idempotency key in the request, or "" if there is none."""
    default_wait: float
    max_wait: float
    """The mesh holds a reply on purpose for as long as the request asks, up to this."""
    overhead: float
    """How long the mesh may take besides."""

    def add_key(self, body: dict[str, Any]) -> None:
        """Give a request a key if it takes one and has none, so that it is safe to send again."""
        if not self.key:
            return
        *parents, member = self.key.split(".")
        for parent in parents:
            body = body[parent]
        if "controlRef" not in body:  # That already names one turn.
            body.setdefault(member, new_key())

    def reply_timeout(self, body: dict[str, Any]) -> float:
        """Return a time that is longer than a bridge's own limit, so that it runs out only if the bridge is silent."""
        asked_ms = 0 if body.get("wait") is False else body.get("timeoutMs") or body.get("waitMs")
        wait: float = self.default_wait if asked_ms is None else asked_ms / 1000
        return max(0, min(wait, self.max_wait)) + self.overhead + 5
