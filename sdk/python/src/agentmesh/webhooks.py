"""The check of a webhook's signature, as Standard Webhooks specifies it."""

import base64
import hmac
import re
import time
from collections.abc import Iterable
from typing import Protocol

from pydantic import TypeAdapter

from agentmesh.types import LifecycleEvent

_LIFECYCLE_EVENT: TypeAdapter[LifecycleEvent] = TypeAdapter(LifecycleEvent)


class Headers(Protocol):
    """A request's headers, as a dict or as any web framework has them."""

    def items(self) -> Iterable[tuple[str, str]]: ...


class WebhookError(Exception):
    """A request is not a recent one from the mesh. Answer it with the status 400."""


def verify_webhook(body: bytes, headers: Headers, secret: str, *, tolerance: float = 300) -> LifecycleEvent:
    """Return the event in a webhook's request, or raise WebhookError.

    The body must be the exact bytes that came. The request's timestamp must be within tolerance seconds of this
    machine's clock. An event can come twice, and then has the same id.
    """
    key = _key_in(secret)
    given = {name.lower(): value for name, value in headers.items()}
    message_id, timestamp, signatures = (given.get(f"webhook-{name}", "") for name in ("id", "timestamp", "signature"))
    if not (message_id and signatures and (message_id + signatures).isascii() and re.fullmatch("[0-9]{1,12}", timestamp)):
        raise WebhookError("one of the headers webhook-id, webhook-timestamp and webhook-signature is missing or malformed")

    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    expected = "v1," + base64.b64encode(digest).decode()
    # For a day after a change of secret there is a signature with each of the two.
    if not any(hmac.compare_digest(signature, expected) for signature in signatures.split()):
        raise WebhookError("the signature is wrong; check the secret, and that the body is the exact bytes that came")
    if abs(time.time() - int(timestamp)) > tolerance:
        raise WebhookError("the request is too old or too new; check this machine's clock")
    return _LIFECYCLE_EVENT.validate_json(body)


def _key_in(secret: str) -> bytes:
    # Above all an empty secret is refused, with which anybody could sign.
    match = re.fullmatch(r"whsec_([A-Za-z0-9+/]{32,}={0,2})", secret.strip())
    if not match:
        raise ValueError('the secret must be "whsec_" and base64, as webhook.put returns it')
    return base64.b64decode(match[1])
