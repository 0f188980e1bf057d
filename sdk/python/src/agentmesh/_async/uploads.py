"""Sends a stream of bytes to a bridge."""

import inspect
import io
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from dataclasses import replace
from typing import IO, Any, TypeVar

import httpcore
import httpx

from agentmesh._async.runtime import blocking
from agentmesh._async.transport import AsyncTransport, Request
from agentmesh._model import Model
from agentmesh._table import MAX_TRANSFER_BYTES, MAX_TRANSFER_SECONDS
from agentmesh.errors import TooLargeError, UnavailableError

_Reply = TypeVar("_Reply", bound=Model)

_CHUNK_BYTES = 1 << 20
_REFUSAL_SECONDS = 2

AsyncContent = bytes | IO[bytes] | AsyncIterable[bytes]
"""What to upload. A pipe or an iterable can be read only once, so its upload is not retried."""


async def put(
    transport: AsyncTransport,
    path: str,
    query: dict[str, str],
    content: AsyncContent,
    reply: type[_Reply],
    limit: int = MAX_TRANSFER_BYTES,
) -> _Reply:
    """Upload content. A file is sent from where it stands, and from there again if an attempt fails."""

    async def attempt(chunks: AsyncIterable[bytes], headers: dict[str, str]) -> _Reply:
        request = Request("PUT", path, MAX_TRANSFER_SECONDS, query, headers, chunks)
        try:
            return await transport.exchange(request, reply)
        except UnavailableError as error:
            if isinstance(error.__cause__, httpx.ReadError):
                await _raise_early_refusal(transport, request)
            raise

    if isinstance(content, str | io.TextIOBase):
        raise TypeError('the content must be bytes; encode a text, and open a file with the mode "rb"')
    source: Any = io.BytesIO(content) if isinstance(content, bytes | bytearray | memoryview) else content
    if not _is_blocking_file(source):
        return await attempt((chunk async for chunk in source), {})  # httpx would misjudge what can be iterated both ways.
    file: IO[bytes] = source
    if not file.seekable():
        return await attempt(_all_of(file), {})

    start = file.tell()
    size = max(0, file.seek(0, io.SEEK_END) - start)
    if size > limit:
        raise TooLargeError(f"the content is larger than the limit of {limit >> 20} MiB")
    return await transport.persist(lambda: attempt(_section_of(file, start, size), {"Content-Length": str(size)}))


class AsyncNoBytes:
    """A body that breaks off before its first byte, in the way after which httpx goes on to read the answer."""

    def __aiter__(self) -> AsyncIterator[bytes]:
        raise httpcore.WriteError


async def _raise_early_refusal(transport: AsyncTransport, request: Request) -> None:
    """Find out whether an upload's connection broke because the bridge refused it.

    A bridge refuses before it has read the bytes, and closes the connection. httpx reads no answer until it has sent
    them all, by when that may be lost. So this sends only the request's head, which changes nothing.
    """

    head = replace(request, silence=_REFUSAL_SECONDS, headers={**request.headers, "Expect": "100-continue"}, content=AsyncNoBytes())
    with suppress(UnavailableError):  # A bridge that would take the bytes stays silent.
        await transport.exchange(head, Model)


def _is_blocking_file(content: Any) -> bool:
    return hasattr(content, "seekable") and not inspect.iscoroutinefunction(content.read)


async def _all_of(file: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk := await blocking(file.read, _CHUNK_BYTES):
        yield chunk


async def _section_of(file: IO[bytes], start: int, size: int) -> AsyncIterator[bytes]:
    file.seek(start)
    while size > 0:
        chunk = await blocking(file.read, min(size, _CHUNK_BYTES))
        if not chunk:
            raise OSError("the file became shorter while it was being uploaded")
        size -= len(chunk)
        yield chunk
