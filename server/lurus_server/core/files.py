"""Writing files so that a crash or a full disk leaves the old content whole."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from lurus_protocol.errors import LurusError


@contextlib.contextmanager
def storing(path: Path | str) -> Iterator[None]:
    """Turn the system's refusals, while working on `path`, into a typed error."""
    try:
        yield
    except OSError as error:
        remedy = (
            "Close some sessions, or raise `ulimit -n`."
            if error.errno == errno.EMFILE
            else "Free some disk space, mend its permissions, or point LURUS_HOME at a writable "
            "folder."
        )
        problem = f"Cannot use {path}: {error.strerror or error}."
        raise LurusError("storage_failed", f"{problem} {remedy}") from error


def make_private_folder(path: Path) -> None:
    if not path.is_dir():
        make_private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)


def remove_folder(path: Path | str) -> None:
    """Remove all that can be removed. Go, for one, leaves folders that must first be opened."""
    shutil.rmtree(path, ignore_errors=True)
    waiting = [path]
    while waiting:
        with contextlib.suppress(OSError):
            if not os.path.islink(folder := waiting.pop()):
                os.chmod(folder, 0o700)
                waiting += [each.path for each in os.scandir(folder) if each.is_dir()]
    shutil.rmtree(path, ignore_errors=True)


def write_atomically(path: Path, data: bytes, mode: int = 0o600, *, sync: bool = False) -> None:
    """Replace a file in one step. `path` must have its links resolved.

    `mode` is for a new file. An old one keeps its mode, owner and attributes.
    """
    draft = path.with_name(f".lurus-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            with contextlib.suppress(FileNotFoundError):
                old = path.stat()
                with contextlib.suppress(PermissionError):
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), old.st_mode)
                _copy_attributes(path, file.fileno())
            file.write(data)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def flush(paths: Iterable[Path | str]) -> None:
    """Have the disk itself hold those of the files and folders that exist."""
    for path in paths:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except (FileNotFoundError, NotADirectoryError):
            continue
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_in_place(path: Path, old: bytes, data: bytes) -> None:
    """Change the file itself from `old` to `data`, where a rename would lose a name or an owner."""
    with open(os.open(path, os.O_WRONLY | os.O_NOFOLLOW), "wb") as file:
        descriptor = file.fileno()
        try:
            # What grows comes first, so that a full disk stops it before anything is overwritten.
            _write_at(descriptor, len(old), data[len(old) :])
            _write_at(descriptor, 0, data[: len(old)])
        except OSError:
            os.ftruncate(descriptor, len(old))
            _write_at(descriptor, 0, old)
            raise
        os.ftruncate(descriptor, len(data))


def _write_at(descriptor: int, offset: int, data: bytes) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, data[done:], offset + done)


def _copy_attributes(path: Path, descriptor: int) -> None:
    """Copy the extended attributes that we may set. Access control lists are among them."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # the file system has none
            for name in os.listxattr(path):
                with contextlib.suppress(OSError):
                    os.setxattr(descriptor, name, os.getxattr(path, name))
