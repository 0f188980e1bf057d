"""Sends requests to a bridge, and retries them."""

import json
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import httpx
from pydantic import ValidationError

from agentmesh._async.runtime import sleep
from agentmesh._bridges import Bridges
from agentmesh._model import Model
from agentmesh._retry import Retry
from agentmesh._table import MAX_MESSAGE_BYTES, OPERATIONS
from agentmesh.errors import MeshError, TooLargeError

_Item = TypeVar("_Item")
_Reply = TypeVar("_Reply", bound=Model)

POLL_MS = 25_000
"""How long the mesh is asked to hold a poll, which is short enough for a proxy's usual limit on silence."""

_CONNECT_SECONDS = 10
_WRITE_SECONDS = 120  # A bridge reads no upload until the environment is awake.


@dataclass(frozen=True)
class Request:
    """One HTTP request to whichever bridge is in use."""

    method: str
    path: str
    silence: float
    """The seconds without a byte of the answer after which the bridge counts as lost."""
    query: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)
    content: bytes | AsyncIterable[bytes] | None = None


class AsyncAnswer:
    """A bridge's answer, whose body has yet to be read."""

    def __init__(self, response: httpx.Response, bridges: Bridges, url: str) -> None:
        self.response = response
        self._bridges = bridges
        self._url = url

    async def chunks(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self.response.aiter_bytes():
                yield chunk
        except httpx.RequestError as error:
            raise self._bridges.lost(self._url, error) from error

    async def read(self) -> bytes:
        return b"".join([chunk async for chunk in self.chunks()])

    def expect(self, *media_types: str) -> None:
        """Refuse an answer of another type, such as the page that a web server gives for any path."""
        if self.response.headers.get("Content-Type", "").partition(";")[0] not in media_types:
            raise self.refusal(b"")

    def refusal(self, body: bytes) -> MeshError:
        return self._bridges.refusal(self._url, self.response.status_code, body)

    def broke_off(self) -> MeshError:
        return self._bridges.lost(self._url, "the stream broke off")


class AsyncTransport:
    """What all of a client's resources share."""

    def __init__(self, bridges: Bridges, http: httpx.AsyncClient, retry_for: float) -> None:
        self._bridges = bridges
        self._http = http
        self.retry_for = retry_for

    async def call(self, op: str, request: Model, reply: type[_Reply]) -> _Reply:
        """Carry out an operation. Every attempt has the same key."""
        body = request.to_dict()
        OPERATIONS[op].add_key(body)
        return await self.persist(lambda: self.call_once(op, body, reply))

    async def call_once(self, op: str, body: dict[str, Any], reply: type[_Reply]) -> _Reply:
        # The mesh refuses a lone surrogate. Python's own error about one would hold the whole request, with any secret.
        content = json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
        if len(content) > MAX_MESSAGE_BYTES:
            limit = f"the request is larger than the limit of {MAX_MESSAGE_BYTES >> 10} KiB"
            raise TooLargeError(f"{limit}; send a large file with file.upload or attachment.upload")
        silence = OPERATIONS[op].reply_timeout(body)
        headers = {"Content-Type": "application/json"}
        return await self.exchange(Request("POST", f"/v1/{op}", silence, headers=headers, content=content), reply)

    async def items(self, op: str, request: Model, reply: type[_Reply], items_of: Callable[[_Reply], list[_Item]]) -> AsyncIterator[_Item]:
        """Yield the items of all the pages of a list."""
        while True:
            page = await self.call(op, request, reply)
            for item in items_of(page):
                yield item
            cursor = getattr(page, "next_cursor", None)
            if not cursor:
                return
            request = request.model_copy(update={"cursor": cursor})

    async def persist(self, attempt: Callable[[], Awaitable[_Item]]) -> _Item:
        """Repeat an attempt for as long as it fails temporarily."""
        retry = Retry(self.retry_for)
        while True:
            try:
                return await attempt()
            except MeshError as error:
                pause = retry.pause_after(error)
            await sleep(pause)

    async def exchange(self, request: Request, reply: type[_Reply]) -> _Reply:
        """Make one attempt at a request whose reply is JSON."""
        async with self.open(request) as answer:
            answer.expect("application/json")
            body = await answer.read()
        try:
            return reply.model_validate_json(body)
        except ValidationError as error:
            raise answer.refusal(b"") from error

    @asynccontextmanager
    async def open(self, request: Request) -> AsyncIterator[AsyncAnswer]:
        """Make one attempt at a request, and hold its answer open."""
        answer = await self.send(request)
        try:
            yield answer
        finally:
            await answer.response.aclose()

    async def send(self, request: Request) -> AsyncAnswer:
        """Make one attempt at a request, and return a successful answer, whose response the caller closes."""
        url = self._bridges.url
        built = self._http.build_request(
            request.method,
            url + request.path,
            params=request.query,
            headers={"Authorization": f"Bearer {self._bridges.token}", **request.headers},
            content=request.content,
            timeout=httpx.Timeout(_CONNECT_SECONDS, read=request.silence, write=_WRITE_SECONDS),
        )
        try:
            answer = AsyncAnswer(await self._http.send(built, stream=True), self._bridges, url)
        except httpx.RequestError as error:
            raise self._bridges.lost(url, error) from error
        if answer.response.is_success:
            return answer
        try:
            raise answer.refusal(await answer.read())
        finally:
            await answer.response.aclose()


class AsyncResource:
    """The methods for one noun of the protocol."""

    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport
