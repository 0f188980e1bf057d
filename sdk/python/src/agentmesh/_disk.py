"""The work on this machine's files that a transfer needs. All of it blocks."""

import logging
import os
import posixpath
import tarfile
from datetime import datetime
from pathlib import Path
from typing import IO

from agentmesh.errors import InvalidArgumentError

logger = logging.getLogger("agentmesh")


def pack(folder: Path, into: IO[bytes]) -> None:
    """Write a folder's contents as a tar archive, and rewind that."""
    with tarfile.open(fileobj=into, mode="w") as archive:
        archive.add(folder.resolve(), arcname=".", filter=_copyable)
    into.seek(0)


def _copyable(member: tarfile.TarInfo) -> tarfile.TarInfo:
    if member.isdev():
        raise InvalidArgumentError(f"{member.name!r} is a pipe or a device, which cannot be copied")
    return member


def staging_parent(target: Path) -> Path:
    """Return a folder on the target's file system, in which a download can wait until it is whole."""
    parent = target if target.is_dir() else target.parent
    parent.mkdir(parents=True, exist_ok=True)
    return parent


def place_file(staged: Path, target: Path, mode: int | None, modified: datetime | None) -> None:
    """Give a whole download its name. Its mode is narrowed as those in a folder are."""
    if target.is_dir():
        raise IsADirectoryError(f"{target} is a folder; the target must be the name of the file itself")
    with staged.open("rb") as file:
        os.fsync(file.fileno())
    if mode is not None:
        staged.chmod(mode & 0o755 | 0o600)
    if modified is not None:
        os.utime(staged, (modified.timestamp(), modified.timestamp()))
    staged.replace(target)


def place_folder(staged: Path, target: Path) -> None:
    """Unpack a whole archive beside itself, and then move each of its files to the target."""
    unpacked = staged.with_name("unpacked")
    unpacked.mkdir()
    with tarfile.open(staged, "r:") as archive:
        archive.extractall(unpacked, filter=_harmless)
    _merge(unpacked, target.resolve())


def _harmless(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    """Leave out an entry through which a sandbox could have this machine's other files read or written."""
    if member.issym():
        # With ".." only at its start, a link cannot get outside by way of another link.
        member = member.replace(linkname=posixpath.normpath(member.linkname))
    if _may_lead_outside(member, Path(folder)):
        logger.warning("%r was left out of a download, because it may lead outside the folder", member.name)
        return None
    return tarfile.data_filter(member, folder)


def _may_lead_outside(member: tarfile.TarInfo, folder: Path) -> bool:
    if not _is_direct(member.name, folder):
        return True
    if member.islnk():  # Given anything but a file, tarfile would make a second copy of a symbolic link.
        return not (_is_direct(member.linkname, folder) and (folder / member.linkname).is_file())
    leads_to = posixpath.normpath(posixpath.join(posixpath.dirname(member.name), member.linkname))
    return member.issym() and leads_to.partition("/")[0] in ("", "..")


def _is_direct(name: str, folder: Path) -> bool:
    """Report whether a name stays in the folder and passes no link, so that it is as deep as it looks."""
    path = Path(name)
    return not path.anchor and ".." not in path.parts and not any((folder / each).is_symlink() for each in (path, *path.parents))


def _merge(source: Path, target: Path) -> None:
    if not (_is_real_folder(source) and _is_real_folder(target)):
        source.replace(target)
        return
    for entry in list(source.iterdir()):
        _merge(entry, target / entry.name)


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
