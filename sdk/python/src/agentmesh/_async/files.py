"""Moves files, folders, attachments and images."""

import os
import re
import stat
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path

from agentmesh import _disk, types
from agentmesh._async.operations import AsyncImageOperations
from agentmesh._async.runtime import blocking
from agentmesh._async.transport import AsyncAnswer, AsyncResource, Request
from agentmesh._async.uploads import AsyncContent, put
from agentmesh._bridges import segment
from agentmesh._table import MAX_ATTACHMENT_BYTES, MAX_TRANSFER_SECONDS
from agentmesh.errors import InvalidArgumentError

_BYTES, _ARCHIVE = "application/octet-stream", "application/x-tar"
_ATTACHMENT_SECONDS = 60


def _route(environment_id: str, name: str) -> str:
    return f"/v1/environments/{segment('environmentId', environment_id)}/{name}"


class AsyncDownload:
    """A file, or a folder's tar archive, that is arriving. Reading it raises UnavailableError if it is cut short."""

    def __init__(self, answer: AsyncAnswer) -> None:
        answer.expect(_BYTES, _ARCHIVE)
        headers = answer.response.headers
        size, mode, modified = (headers.get(name) for name in ("Content-Length", "Agentmesh-Mode", "Agentmesh-Mod-Time"))
        self.is_folder = headers["Content-Type"] == _ARCHIVE
        self.size = int(size) if size else None
        self.mode = int(mode, 8) if mode else None
        self.modified = datetime.fromisoformat(modified) if modified else None
        self._answer = answer

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._answer.chunks()

    async def read(self) -> bytes:
        """Return all of it."""
        return await self._answer.read()


class AsyncFiles(AsyncResource):
    """Copies up to 4 GiB at a time. A path is relative to the workspace. Each file arrives whole or not at all.

    The target of a copy is the copy's own name, and not a folder to put it in.
    """

    async def upload(self, environment_id: str, source: str | os.PathLike[str], path: str) -> None:
        """Copy a file or a folder of this machine to path, with its permissions and times.

        A folder's contents are added to any that path has. It is packed into a temporary file first.
        """
        source = Path(source)
        info = await blocking(source.stat)
        if stat.S_ISDIR(info.st_mode):
            with tempfile.TemporaryFile() as archive:
                await blocking(_disk.pack, source, archive)
                await self.write(environment_id, path, archive, unpack=True)
            return
        modified = datetime.fromtimestamp(info.st_mtime, UTC)
        with await blocking(lambda: source.open("rb")) as file:
            await self.write(environment_id, path, file, mode=info.st_mode & 0o777, modified=modified)

    async def write(
        self,
        environment_id: str,
        path: str,
        content: AsyncContent,
        *,
        mode: int | None = None,
        modified: datetime | None = None,
        unpack: bool = False,
    ) -> None:
        """Stream bytes, a binary file or an iterable of bytes to path. With unpack, they are a folder's tar archive."""
        query = {"path": path, "unpack": str(unpack).lower()}
        if mode is not None:
            query["mode"] = f"{mode:o}"
        if modified is not None:
            query["modTime"] = modified.astimezone(UTC).isoformat()
        await put(self._transport, _route(environment_id, "files"), query, content, types.Empty)

    async def download(self, environment_id: str, path: str, target: str | os.PathLike[str], *, max_bytes: int | None = None) -> None:
        """Copy a file or a folder to target on this machine. If the transfer breaks off, it starts again.

        A folder's contents are added to any that target has. A sandbox is not trusted, so a link that leads outside
        the folder is left out with a warning in the log, and no file becomes writable by other users.
        """
        target, request = Path(target), _download_request(environment_id, path, max_bytes)
        parent = await blocking(_disk.staging_parent, target)
        with tempfile.TemporaryDirectory(prefix=".agentmesh-", dir=parent) as staging:
            staged = Path(staging, "download")
            download = await self._transport.persist(lambda: self._save(request, staged))
            if download.is_folder:
                await blocking(_disk.place_folder, staged, target)
            else:
                await blocking(_disk.place_file, staged, target, download.mode, download.modified)

    async def _save(self, request: Request, staged: Path) -> AsyncDownload:
        async with self._transport.open(request) as answer:
            download = AsyncDownload(answer)
            with await blocking(lambda: staged.open("wb")) as file:
                async for chunk in download:
                    await blocking(file.write, chunk)
        return download

    @asynccontextmanager
    async def open(self, environment_id: str, path: str, *, max_bytes: int | None = None) -> AsyncIterator[AsyncDownload]:
        """Stream a file, or a folder as a tar archive. This is retried only until its first byte."""
        request = _download_request(environment_id, path, max_bytes)
        answer = await self._transport.persist(lambda: self._transport.send(request))
        try:
            yield AsyncDownload(answer)
        finally:
            await answer.response.aclose()


def _download_request(environment_id: str, path: str, max_bytes: int | None) -> Request:
    query = {"path": path} if max_bytes is None else {"path": path, "maxBytes": str(max_bytes)}
    headers = {"Accept-Encoding": "identity"}  # So that the length is known.
    return Request("GET", _route(environment_id, "files"), MAX_TRANSFER_SECONDS, query, headers)


class AsyncAttachments(AsyncResource):
    """Files of up to 20 MiB that go to an agent with a turn."""

    async def upload(
        self,
        environment_id: str,
        source: str | os.PathLike[str] | AsyncContent,
        *,
        filename: str | None = None,
        media_type: str | None = None,
    ) -> types.Part:
        """Store the file at a path, or some bytes, and return the part to put in a turn.

        The same file gives the same part. The media type is guessed from the content by default.
        """
        if isinstance(source, str | os.PathLike):
            path = Path(source)
            with await blocking(lambda: path.open("rb")) as file:
                return await self.upload(environment_id, file, filename=filename or path.name, media_type=media_type)
        query = {"filename": filename or "", "mediaType": media_type or ""}
        route = _route(environment_id, "attachments")
        return await put(self._transport, route, query, source, types.Part, MAX_ATTACHMENT_BYTES)

    async def download(self, environment_id: str, url: str | None) -> bytes:
        """Return the content of the attachment that has a part's url."""
        request = Request("GET", _attachment_route(environment_id, url), _ATTACHMENT_SECONDS)

        async def attempt() -> bytes:
            async with self._transport.open(request) as answer:
                return await AsyncDownload(answer).read()

        return await self._transport.persist(attempt)

    async def delete(self, environment_id: str, url: str | None) -> None:
        """Free an attachment's room. A copy that a turn has put in the sandbox stays there."""
        request = Request("DELETE", _attachment_route(environment_id, url), _ATTACHMENT_SECONDS)
        await self._transport.persist(lambda: self._transport.exchange(request, types.Empty))

    async def list(self, environment_id: str) -> list[types.Attachment]:
        """Return the attachments that an environment keeps, oldest first."""
        request = Request("GET", _route(environment_id, "attachments"), _ATTACHMENT_SECONDS)
        reply = await self._transport.persist(lambda: self._transport.exchange(request, types.ListAttachmentsReply))
        return reply.attachments


def _attachment_route(environment_id: str, url: str | None) -> str:
    match = re.fullmatch("attachment:([0-9a-f]{64})", url or "")
    if not match:
        raise InvalidArgumentError("url must be the url of an attachment", field="url")
    return _route(environment_id, f"attachments/{match[1]}")


class AsyncImages(AsyncImageOperations):
    async def import_(self, tarball: AsyncContent, *, name: str = "") -> types.Image:
        """Store a root file system from a tarball, which is plain or compressed with gzip or zstd."""
        return await put(self._transport, "/v1/images", {"name": name}, tarball, types.Image)
