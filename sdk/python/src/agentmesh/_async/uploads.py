"""Sends a stream of bytes to a bridge."""

import inspect
import io
from collections.abc import AsyncIterable, AsyncIterator
from typing import IO, Any, TypeVar

from agentmesh._async.runtime import blocking
from agentmesh._async.transport import AsyncTransport, Request
from agentmesh._model import Model
from agentmesh._table import MAX_TRANSFER_BYTES, MAX_TRANSFER_SECONDS
from agentmesh.errors import TooLargeError

_Reply = TypeVar("_Reply", bound=Model)

_CHUNK_BYTES = 1 << 20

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
        return await transport.exchange(Request("PUT", path, MAX_TRANSFER_SECONDS, query, headers, chunks), reply)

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
