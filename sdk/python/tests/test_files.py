import hashlib
import io
import os
import random
import tracemalloc
from pathlib import Path

import httpx
import pytest

import agentmesh
from agentmesh import types


def test_a_large_file_goes_both_ways_in_little_memory(mesh, env, tmp_path):
    source, name = tmp_path / "source", "a b/é&#%?.bin"
    source.write_bytes(random.randbytes(24 << 20))
    source.chmod(0o750)
    os.utime(source, (1e9, 1e9))
    tracemalloc.start()
    mesh.file.upload(env, source, name)
    mesh.file.download(env, name, tmp_path / "new/copy")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    copy = tmp_path / "new/copy"
    assert hashlib.sha256(copy.read_bytes()).digest() == hashlib.sha256(source.read_bytes()).digest()
    assert (copy.stat().st_mode & 0o777, copy.stat().st_mtime, os.listdir(copy.parent)) == (0o750, 1e9, ["copy"])
    assert peak < 12 << 20


def test_a_folder_goes_both_ways_without_links_that_leave_it(mesh, env, tmp_path, caplog):
    source, target = tmp_path / "source", tmp_path / "target"
    (source / "sub/empty").mkdir(parents=True)
    (source / "sub/run").write_text("new")
    (source / "sub/run").chmod(0o755)
    (source / "link").symlink_to("sub/run")
    (source / "twin").hardlink_to(source / "sub/run")
    mesh.file.upload(env, source, "app")
    links = "ln -s /etc/passwd absolute; ln -s ../unpacked/x up; ln -s z/.. by-way-of; ln -s . z"
    assert mesh.env.exec(env, f"test -x link && cat twin; {links}", cwd="app").stdout == "new"

    (target / "sub").mkdir(parents=True)
    (target / "sub/run").write_text("old")
    (target / "sub/mine").write_text("kept")
    mesh.file.download(env, "app", target)
    assert sorted(os.listdir(target)) == ["by-way-of", "link", "sub", "twin", "z"]
    assert [(target / name).read_text() for name in ("link", "twin", "sub/mine")] == ["new", "new", "kept"]
    assert ((target / "by-way-of").resolve(), (target / "sub/empty").is_dir()) == (target, True)
    assert caplog.text.count("lead outside") == 2

    mesh.file.download(env, ".", tmp_path / "whole")
    assert os.access(tmp_path / "whole/app/sub/run", os.X_OK)


def test_bytes_and_pipes_are_streamed(mesh, env):
    mesh.file.write(env, "empty", b"")
    reader, writer = os.pipe()
    os.write(writer, b"piped")
    os.close(writer)
    with open(reader, "rb") as pipe:
        mesh.file.write(env, "piped", pipe, mode=0o600)
    with mesh.file.open(env, "piped") as download:
        assert (download.is_folder, download.size, download.mode, b"".join(download)) == (False, 5, 0o600, b"piped")
    with mesh.file.open(env, "empty") as download:
        assert download.read() == b""
    with pytest.raises(TypeError, match="bytes"):
        mesh.file.write(env, "text", "not bytes")


class Chunks:
    """An iterable for either client. It raises an item that is an error."""

    def __init__(self, *items):
        self._items = items

    def __iter__(self):
        for item in self._items:
            if isinstance(item, Exception):
                raise item
            yield item

    async def __aiter__(self):
        for chunk in self:
            yield chunk


def test_an_iterable_arrives_whole_or_not_at_all(mesh, env):
    mesh.file.write(env, "file", Chunks(b"one", b"", b"two"))
    with pytest.raises(KeyError):
        mesh.file.write(env, "file", Chunks(b"half", KeyError()))
    assert mesh.env.read(env, "file") == "onetwo"


def test_a_refused_transfer_says_why_and_changes_nothing(dev, connect, env, tmp_path):
    target = tmp_path / "target"
    target.write_text("mine")
    with connect(retry_for=0) as mesh:
        mesh.env.write(env, "file", "theirs")
        with pytest.raises(agentmesh.NotFoundError):
            mesh.file.download(env, "missing", target)
        with pytest.raises(agentmesh.TooLargeError):
            mesh.file.download(env, "file", target, max_bytes=2)
        with pytest.raises(IsADirectoryError, match="name of the file"):
            mesh.file.download(env, "file", tmp_path)
        os.mkfifo(tmp_path / "pipe")
        with pytest.raises(agentmesh.InvalidArgumentError, match="pipe"):
            mesh.file.upload(env, tmp_path, "folder")
    assert (sorted(os.listdir(tmp_path)), target.read_text()) == (["pipe", "target"], "mine")


def test_an_upload_that_is_refused_early_says_why(dev, connect, env):
    large = b"not an archive, " * (1 << 20)
    with connect(retry_for=0) as mesh:
        with pytest.raises(agentmesh.NotFoundError):
            mesh.attachment.upload("env_missing", large)
        with pytest.raises(agentmesh.InvalidArgumentError, match="archive"):
            mesh.file.write(env, "folder", large, unpack=True)
        with pytest.raises(agentmesh.InvalidArgumentError, match="archive"):
            mesh.image.import_(Chunks(large, large))
    with connect(dev.url, "wrong", retry_for=0) as mesh, pytest.raises(agentmesh.UnauthenticatedError):
        mesh.file.write(env, "file", large)


class CutShort(Chunks, httpx.SyncByteStream, httpx.AsyncByteStream):
    """Stands for a body whose connection breaks after its first bytes."""

    def __init__(self, body):
        super().__init__(b"{", httpx.RemoteProtocolError("cut short"))
        self.close, self.aclose = getattr(body, "close", None), getattr(body, "aclose", None)


def test_a_transfer_that_breaks_off_starts_again(dev, connect, env, tmp_path):
    attempts = []

    def cut_the_first(response):
        if response.request.method not in attempts:
            response.stream = CutShort(response.stream)
        attempts.append(response.request.method)

    content = io.BytesIO(b"header, body")
    content.seek(8)
    with connect(on_response=cut_the_first) as mesh:
        mesh.file.write(env, "file", content)
        mesh.file.download(env, "file", tmp_path / "file")
    assert (attempts, (tmp_path / "file").read_bytes()) == (["PUT", "PUT", "GET", "GET"], b"body")


def test_an_attachment_reaches_the_agent(mesh, agent, tmp_path):
    (tmp_path / "notes.txt").write_text("remember the milk")
    part = mesh.attachment.upload(agent, tmp_path / "notes.txt")
    assert part == mesh.attachment.upload(agent, b"remember the milk", filename="notes.txt")
    assert "remember the milk" in mesh.turn.start(agent, parts=[types.Part(type="text", text="blocks"), part]).result().text
    assert mesh.attachment.download(agent, part.url) == b"remember the milk"
    assert [kept.filename for kept in mesh.attachment.list(agent)] == ["notes.txt"]
    mesh.attachment.delete(agent, part.url)
    assert mesh.attachment.list(agent) == []
    with pytest.raises(agentmesh.TooLargeError, match="20 MiB"):
        mesh.attachment.upload(agent, bytes((20 << 20) + 1))


def test_an_image_is_imported(mesh):
    with Path(os.environ["AGENTMESH_TEST_IMAGE"]).open("rb") as tarball:
        image = mesh.image.import_(tarball, name="small")
    assert (image.digest, "small") in [(each.digest, each.name) for each in mesh.image.list()]
