"""Which bridges a client talks to, and what their answers and their silence mean."""

import json
import os
import ssl
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import httpx
from pydantic import ValidationError

from agentmesh.errors import FailedPreconditionError, InvalidArgumentError, MeshError, TooLargeError, UnauthenticatedError, UnavailableError
from agentmesh.types import ErrorBody


class Bridges:
    """The URLs of a mesh's bridges, of which one is in use at a time, and the token for them."""

    def __init__(self, url: str | Sequence[str] | None, token: str | None) -> None:
        if url is None:
            url = os.environ.get("AGENTMESH_BRIDGE_URL") or os.environ.get("AGENTMESH_URL") or None
        if token is None:
            token = os.environ.get("AGENTMESH_TOKEN") or None
        if url is None:  # The token of the dev mesh goes to no other URL than its own.
            url, dev_token = _dev_mesh()
            token = dev_token if token is None else token
        self._urls = [_base_of(each) for each in ([url] if isinstance(url, str) else url)]
        if not self._urls:
            raise ValueError("url must name at least one bridge")
        self.url = self._urls[0]
        self.token = (token or "").strip()
        if not self.token:
            raise ValueError("a token is needed: give token, or set AGENTMESH_TOKEN")
        if not (self.token.isascii() and self.token.isprintable()):
            raise ValueError("the token has characters that no token has")

    def move_on(self, url: str) -> None:
        """Use the bridge after this one, unless another call has already moved on."""
        if url == self.url:
            self.url = self._urls[(self._urls.index(url) + 1) % len(self._urls)]

    def lost(self, url: str, cause: httpx.RequestError | str) -> MeshError:
        """Move on from a bridge that did not answer, and return the error to raise."""
        self.move_on(url)
        if not isinstance(cause, str) and _is_tls_failure(cause):
            return FailedPreconditionError(f"no secure connection to {url} ({cause}); check the URL and its certificate")
        reason = str(cause) or type(cause).__name__
        return UnavailableError(f"the bridge at {url} did not answer ({reason}); check that it runs", retryable=True)

    def refusal(self, url: str, status: int, body: bytes) -> MeshError:
        """Return the error that an answer stands for, if that is not the reply which was asked for."""
        try:
            error = MeshError.from_info(ErrorBody.model_validate_json(body).error)
        except ValidationError:  # A proxy or some other server has answered.
            if status >= 500 or status in (408, 429):
                return self.lost(url, f"status {status}")
            kind = TooLargeError if status == 413 else FailedPreconditionError
            return kind(f"{url} answered {status}, and not as a bridge does; check the URL and any proxy")
        if isinstance(error, UnauthenticatedError) and not error.details.reason:  # The bridge's advice is about a header.
            return UnauthenticatedError(f"the bridge at {url} does not know the token; check token, or AGENTMESH_TOKEN")
        # An error that names a time to wait shows that the bridge reaches the mesh.
        if isinstance(error, UnavailableError) and not error.details.retry_after_ms:
            self.move_on(url)
        return error


def segment(name: str, value: str) -> str:
    """Return an id as one segment of a route's path."""
    if value in ("", ".", ".."):
        raise InvalidArgumentError(f"{name} must be an id", field=name)
    return quote(value, safe="")


def _dev_mesh() -> tuple[str, str]:
    """Return the URL and the token of the "agentmesh dev" on this machine. It is found as the CLI finds it."""
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    if not state.is_absolute():
        state = Path.home() / ".local/state"
    path = Path(os.environ.get("AGENTMESH_DATA") or state / "agentmesh") / "dev.json"
    try:
        info = json.loads(path.read_bytes())
    except FileNotFoundError:
        advice = 'start "agentmesh dev", or give url and token, or set AGENTMESH_URL and AGENTMESH_TOKEN'
        raise UnavailableError(f"no mesh runs on {path.parent}; {advice}") from None
    return info["httpUrl"], info["token"]


def _base_of(url: str) -> str:
    """Return a bridge's URL without what follows its path. An error does not repeat it, since it may have a password."""
    problem = "the URL must be a bridge's, such as http://127.0.0.1:8080, and have no user"
    try:
        parsed = httpx.URL(url.strip())
    except httpx.InvalidURL:
        raise ValueError(problem) from None
    if parsed.scheme in ("nats", "tls"):
        raise ValueError("this client needs a bridge's HTTP URL, not a NATS URL; give url, or set AGENTMESH_BRIDGE_URL")
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.userinfo or (parsed.port or 0) > 65535:
        raise ValueError(problem)
    return str(parsed.copy_with(query=None, fragment=None)).rstrip("/")


def _is_tls_failure(error: BaseException | None) -> bool:
    """Report whether a connection failed for a bad certificate, or because the server does not speak TLS."""
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    return isinstance(error, ssl.SSLCertVerificationError) or getattr(error, "reason", "") in _NOT_TLS


_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")
