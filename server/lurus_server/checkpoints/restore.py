"""Makes a set of edits on disk: all of them or none.

Each new version is first made beside its place, and each old one is moved aside rather than
deleted, so that taking a step back needs no room on the disk. A log names all these paths
beforehand. After a kill, a guard process takes the steps back from it. If that died too, whoever
next locks the checkout does.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import trio

from lurus_protocol.errors import LurusError
from lurus_server.checkpoints.versions import Edit, Version, flush, is_folder, look, same, status_of
from lurus_server.core.files import make_private_folder, storing, write_atomically
from lurus_server.core.waiting import lock
from lurus_server.storage.journal import digest

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable, Container, Iterable, Iterator

    from lurus_server.storage.journal import Journal
    from lurus_server.storage.records import RewindRecord

LOCK_SECONDS = 120
_LOG_VERSION = 1
_GUARD = 'read -r line; exec "$0" -P -m lurus_server.checkpoints.restore "$1"'


class _Step(NamedTuple):
    path: str
    spare: str  # with `.new`, the draft; with `.old`, what was there
    after: Version | None
    in_place: bool  # the file has other names, which a rename would leave behind


def _log_of(root: Path, scratch: Path) -> Path:
    return scratch / f"restore-{digest(os.fsencode(root))[:16]}.json"


@contextlib.asynccontextmanager
async def locked(root: Path, scratch: Path) -> AsyncIterator[Path]:
    """Hold the checkout's lock, with any killed restore taken back. Yields the log's path."""
    try:
        descriptor = os.open(root, os.O_RDONLY)  # the same for every daemon, whatever its home
    except OSError as error:
        problem = f"Cannot open the project's folder {root}: {error.strerror}."
        raise LurusError("not_found", f"{problem} If it was moved, run lurus there.") from None
    try:
        with contextlib.suppress(OSError):  # some file servers lock no folders
            if not await lock(descriptor, LOCK_SECONDS):
                problem = f"Another lurus is changing files in {root}. Try again."
                raise LurusError("busy", problem, retryable=True)
        log = _log_of(root, scratch)
        with contextlib.ExitStack() as guarded:
            with storing(root):
                await trio.to_thread.run_sync(_recover, log)
                guarded.enter_context(_guard(log, descriptor))
            yield log
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _guard(log: Path, lock_descriptor: int) -> Iterator[None]:
    """Keep a shell that shares the lock, and recovers as soon as our death closes its stdin."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, sys.executable, log],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={},
        pass_fds=[lock_descriptor],
        start_new_session=True,
    ) as guard:
        try:
            yield
        finally:
            guard.kill()


async def recover(root: Path, scratch: Path) -> None:
    log = _log_of(root, scratch)
    if log.exists() or log.with_suffix(".done").exists():
        async with locked(root, scratch):
            pass


def obstacles(edits: list[Edit]) -> dict[str, str]:
    """Say why some edits, which start from what is on disk, cannot be made with the others."""
    found: dict[str, str] = {}
    wanted = {edit.path: edit.after for edit in edits}
    for path, before, _ in sorted(edits, reverse=True):  # a folder after what it holds
        if is_folder(before):
            inside = (f"{path}/{name}" for name in os.listdir(path))
            if any(each in found or wanted.get(each, True) for each in inside):
                found[path] = "It is a folder that holds other files."
    for path, _, after in sorted(edits):
        folder = os.path.dirname(path)
        while after and folder not in wanted and not status_of(folder):
            folder = os.path.dirname(folder)
        if after and not is_folder(
            wanted[folder] if folder in wanted and folder not in found else look(folder)[0]
        ):
            found[path] = f"{os.path.basename(folder)} is no longer a folder."
    return found


def restore(
    edits: list[Edit],
    content: Callable[[Version], bytes | None],
    log: Path,
    linked: Container[str],
    receipt: tuple[Journal, RewindRecord] | None = None,
) -> None:
    """Make edits that have no `obstacles`, and journal their `receipt`. A failure changes nothing.

    The `linked` files are written in place, so that their other names (hard links) change too.
    """
    edits = _with_folders(edits)
    steps, subject = _steps(edits, linked), str(log)
    try:
        _write_log(log, "preparing", steps)
        for step in steps:
            subject = step.path
            _prepare(step, content)
        flush(_folders(steps))
        mark = receipt and (str(receipt[0].path), receipt[0].path.stat().st_size)
        _write_log(log, "moving", steps, mark)
        before = {edit.path: edit.before for edit in edits}
        for step in steps:
            subject = step.path
            _move(step, before.pop(step.path, None))
        flush(_folders(steps))
        subject = str(log)
        # One step decides, so that no kill leaves the files and the journal at odds.
        if receipt:
            receipt[0].append(receipt[1])
            receipt[0].flush()
        else:
            log.replace(log.with_suffix(".done"))
    except BaseException as error:
        with storing(log):
            _recover(log)
        if not isinstance(error, OSError):
            raise
        problem = f"Cannot change {subject}: {error.strerror or error}. No file was changed."
        raise LurusError("storage_failed", f"{problem} Mend that, and try again.") from None
    with contextlib.suppress(OSError):  # the next to lock the checkout tries again
        _recover(log)


def _with_folders(edits: list[Edit]) -> list[Edit]:
    planned = {edit.path: edit for edit in edits}
    for path, _, after in edits:
        while after and (path := os.path.dirname(path)) not in planned and not status_of(path):
            planned[path] = Edit(path, None, Version("", stat.S_IFDIR))
    return sorted(planned.values())


def _steps(edits: list[Edit], linked: Container[str]) -> list[_Step]:
    """Order the steps: removals from the inside out, then the rest from the outside in."""
    token, changing = os.urandom(6).hex(), {edit.path for edit in edits}
    removals, others = [], []
    for number, (path, before, after) in enumerate(edits):
        folder = os.path.dirname(path)
        while folder in changing:
            folder = os.path.dirname(folder)
        spare = os.path.join(folder, f".lurus-{token}-{number}")
        if before and (not after or is_folder(before) or is_folder(after)):
            removals.append(_Step(path, f"{spare}r", None, False))
        if after:
            now = status_of(path) if path in linked and _is_plain(after) else None
            in_place = bool(now and stat.S_ISREG(now.st_mode) and now.st_nlink > 1)
            others.append(_Step(path, spare, after, in_place))
    return [*reversed(removals), *others]


def _is_plain(version: Version) -> bool:
    return not (stat.S_ISLNK(version.mode) or stat.S_ISDIR(version.mode))


def _prepare(step: _Step, content: Callable[[Version], bytes | None]) -> None:
    draft, after = f"{step.spare}.new", step.after
    if after is None:
        return
    if is_folder(after):
        os.mkdir(draft)
        if stat.S_IMODE(after.mode):
            os.chmod(draft, stat.S_IMODE(after.mode) | stat.S_IRWXU)
        return
    if (data := content(after)) is None:
        raise OSError(errno.ENOENT, "its copy is gone")
    if stat.S_ISLNK(after.mode):
        os.symlink(data, draft)
        return
    now = status_of(step.path)
    now = now if now and stat.S_ISREG(now.st_mode) else None
    private = 0o600 if now or after.mode else 0o666
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, private)) as file:
        file.write(data)
        file.flush()
        owner = now or os.stat(os.path.dirname(draft))
        if now or os.geteuid() == 0:
            with contextlib.suppress(PermissionError):
                os.fchown(file.fileno(), owner.st_uid, owner.st_gid)
        if now:
            shutil.copystat(step.path, draft)  # for its extended attributes
            os.utime(draft)
        if after.mode:
            os.fchmod(file.fileno(), stat.S_IMODE(after.mode))
        os.fsync(file.fileno())
    if step.in_place:
        shutil.copy(step.path, f"{step.spare}.old")
        flush([f"{step.spare}.old"])


def _move(step: _Step, before: Version | None) -> None:
    path, draft, old = step.path, f"{step.spare}.new", f"{step.spare}.old"
    now = look(path)[0]
    if step.in_place and same(now, step.after):  # by another of its names
        return
    if not same(now, before) or (is_folder(now) and os.listdir(path)):
        raise OSError(errno.EBUSY, "something else is changing it")
    if step.in_place:
        os.rename(draft, f"{step.spare}.writing")
        _overwrite(path, f"{step.spare}.writing")
        os.unlink(f"{step.spare}.writing")
    elif step.after is None:
        os.rename(path, old)
    else:
        if now:
            try:
                os.link(path, old, follow_symlinks=False)  # so that the path is never empty
            except OSError:
                os.rename(path, old)
        os.rename(draft, path)


def _overwrite(path: str, source: str) -> None:
    with open(source, "rb") as content, open(path, "r+b") as file:
        shutil.copyfileobj(content, file)
        file.truncate()
        os.fsync(file.fileno())
    if os.stat(source).st_mode != os.stat(path).st_mode:
        shutil.copymode(source, path)


def _take_back(step: _Step) -> None:
    path, draft, old = step.path, f"{step.spare}.new", f"{step.spare}.old"
    now = look(path)[0]
    if os.path.lexists(draft) and now:  # it never began
        return
    is_ours = now and same(now, step.after) and not (is_folder(now) and os.listdir(path))
    if step.in_place and now and (is_ours or os.path.lexists(f"{step.spare}.writing")):
        _overwrite(path, old)
    elif not os.path.lexists(old):
        if is_ours:
            os.rename(path, draft)
    elif is_ours or not now:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.rename(old, path)
    else:  # the user has changed it since the kill, so both versions stay
        os.rename(old, f"{path}{os.path.basename(step.spare)}")


def _recover(log: Path) -> None:
    for path in (log.with_suffix(".done"), log):
        try:
            saved = json.loads(path.read_bytes())
        except FileNotFoundError:
            continue
        if saved["version"] != _LOG_VERSION:
            raise LurusError("storage_too_new", f"A newer lurus wrote {path}. Upgrade lurus.")
        steps = [_Step(p, s, Version(*a) if a else None, i) for p, s, a, i in saved["steps"]]
        if path == log and saved["phase"] == "moving":
            if not (saved.get("journal") and _has_receipt(*saved["journal"])):
                for step in reversed(steps):
                    _take_back(step)
            flush(_folders(steps))
            path = log.replace(log.with_suffix(".done"))
        flush([log.parent])
        for spare in (f"{s.spare}.{end}" for s in steps for end in ("new", "old", "writing")):
            if status := status_of(spare):
                (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(spare)
        path.unlink()


def _has_receipt(journal: str, offset: int) -> bool:
    with contextlib.suppress(FileNotFoundError), open(journal, "rb") as file:
        file.seek(offset)
        return any(line.startswith(b'{"kind":"rewind"') and line[-1:] == b"\n" for line in file)
    return False


def _write_log(
    log: Path, phase: str, steps: list[_Step], journal: tuple[str, int] | None = None
) -> None:
    make_private_folder(log.parent)
    data = json.dumps({"version": _LOG_VERSION, "phase": phase, "steps": steps, "journal": journal})
    write_atomically(log, data.encode(), sync=True)
    flush([log.parent])


def _folders(steps: Iterable[_Step]) -> set[str]:
    return {os.path.dirname(path) for step in steps for path in (step.path, step.spare)}


if __name__ == "__main__":
    _recover(Path(sys.argv[1]))
