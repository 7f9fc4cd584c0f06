"""Makes a set of edits on disk: all of them or none.

Each new version is first made beside its place, and each old one is moved aside rather than
deleted, so that taking a step back needs no room on the disk. A log names all these paths
beforehand. After a kill, a guard process takes the steps back from it. If that died too, whoever
next locks the checkout does.

Theory of operation

    PREPARING    Drafts are made. No file has changed, so recovery only removes the drafts.
    MOVING       Files are renamed. Recovery takes each step back, unless the journal has the
                 record of it all: appending that is the moment of success.
    done         The log is renamed to `.done`, which is that moment where there is no journal.
                 Recovery only removes the spare files, and then the log.
"""

from __future__ import annotations

import contextlib
import enum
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
from lurus_server.changes.edits import to_record
from lurus_server.changes.neighbours import announce_edits
from lurus_server.changes.versions import (
    FOLDER,
    Copies,
    PathEdit,
    Version,
    folded,
    is_file,
    is_folder,
    is_linked,
    read_listed,
    read_path,
    same,
    status_of,
)
from lurus_server.core.files import flush, make_private_folder, storing, write_atomically
from lurus_server.core.fingerprints import digest
from lurus_server.core.waiting import lock

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Callable, Container, Iterable, Iterator

    from lurus_server.storage.journal import Journal
    from lurus_server.storage.records import RestoreRecord

LOCK_SECONDS = 120
_LOG_VERSION = 1
_RECEIPTS = (b'{"kind":"rewind"', b'{"kind":"apply"', b'{"kind":"undo"')
_GUARD = 'read -r line; exec "$0" -P -m lurus_server.changes.restore "$1"'


class _Phase(enum.StrEnum):
    PREPARING = "preparing"
    MOVING = "moving"


class _Step(NamedTuple):
    """One rename, or one write in place. The log holds these fields in this order."""

    path: str
    spare: str  # with `.new`, the draft; with `.old`, what was there
    after: Version | None
    in_place: bool  # the file has other names, which a rename would leave behind


def _log_of(root: Path, scratch: Path) -> Path:
    return scratch / f"restore-{digest(os.fsencode(root))[:16]}.json"


@contextlib.asynccontextmanager
async def locked(root: Path, scratch: Path) -> AsyncIterator[Path]:
    """Hold the checkout's lock, with any killed restore taken back. Yield the log's path."""
    try:
        descriptor = os.open(root, os.O_RDONLY)  # the same for every daemon, whatever its home
    except OSError as error:
        problem = f"Cannot open the project's folder {root}: {error.strerror}."
        raise LurusError("not_found", f"{problem} If it was moved, run lurus there.") from None
    try:
        await lock_folder(descriptor, f"changing files in {root}")
        log = _log_of(root, scratch)
        with contextlib.ExitStack() as guarded:
            with storing(root):
                await trio.to_thread.run_sync(_recover, log)
                guarded.enter_context(_guard(log, descriptor))
            yield log
    finally:
        os.close(descriptor)


async def lock_folder(descriptor: int, work: str) -> None:
    """Lock an open folder, or raise that another lurus is at that `work`."""
    with contextlib.suppress(OSError):  # some file servers lock no folders
        if not await lock(descriptor, LOCK_SECONDS):
            raise LurusError("busy", f"Another lurus is {work}. Try again.", retryable=True)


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


def find_obstacles(edits: list[PathEdit], root: Path) -> dict[str, str]:
    """Return why some edits, which start from what is on disk, cannot be made with the others."""
    found: dict[str, str] = {}
    wanted = {edit.path: edit.after for edit in edits}
    for path, before, *_ in sorted(edits, reverse=True):  # a folder after what it holds
        if is_folder(before):
            inside = (f"{path}/{name}" for name in os.listdir(path))
            if any(each in found or wanted.get(each, True) for each in inside):
                found[path] = "It is a folder that holds other files."
    leaving = {folded(edit.path) for edit in edits if not edit.after and edit.path not in found}
    for path, before, after, *_ in sorted(edits):
        if not before and status_of(path) and folded(path) not in leaving:
            found[path] = "The same name, in another case, is taken."
        folder = os.path.dirname(path)
        while after and folder not in wanted and not status_of(folder):
            folder = os.path.dirname(folder)
        is_planned = folder in wanted and folder not in found
        if after and not is_folder(wanted[folder] if is_planned else read_listed(folder, root)[0]):
            found[path] = f"{os.path.basename(folder)} is no longer a folder."
    return found


def restore_undoably(
    edits: list[PathEdit],
    content: Callable[[Version], bytes | None],
    log: Path,
    linked: Container[str],
    journal: Journal,
    record: RestoreRecord,
    root: Path,
    scratch: Path,
) -> None:
    """Keep what the edits replace, make them, and journal them in `record`. This blocks."""
    edits, copies = _with_folders(edits), Copies(journal.snapshots)
    linked = _written_in_place(edits, linked, root)
    replaced = [edit for edit in edits if is_file(edit.before)]
    names = []
    for edit in replaced:
        if (data := read_path(edit.path)[1]) is not None:
            names.append(digest(data))
            copies.put(names[-1], data, always=True)
    if names != [edit.digests[0] for edit in replaced]:
        problem = "Something else is changing the files. No file was changed. Try again."
        raise LurusError("busy", problem, retryable=True)
    flush([*(copies.folder / name for name in names), copies.folder, copies.folder.parent])
    journal.flush()
    record["edits"] = [to_record(edit, root, linked) for edit in edits]
    announce_edits(scratch, edits)
    restore(edits, content, log, linked, (journal, record))
    announce_edits(scratch, edits)


def _written_in_place(edits: list[PathEdit], linked: Container[str], root: Path) -> set[str]:
    """Return the `linked` files whose other names in the project all go or get the same version.

    Any other is parted from its names, or a file would change that the report does not list.
    """
    wanted = {edit.path: edit.after for edit in edits}
    inodes = {
        path: status.st_ino
        for path, after in wanted.items()
        if after and path in linked and (status := status_of(path)) and is_linked(status)
    }
    names: dict[int, list[str]] = {inode: [] for inode in inodes.values()}
    folders = [str(root)] if inodes else []
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
            for each in entries:
                if each.is_dir(follow_symlinks=False):
                    folders.append(each.path)
                elif each.inode() in names:
                    names[each.inode()].append(each.path)

    def follows(name: str, path: str) -> bool:
        is_removed = name in wanted and not is_file(wanted[name])
        return is_removed or (name in inodes and same(wanted[name], wanted[path]))

    return {p for p, inode in inodes.items() if all(follows(name, p) for name in names[inode])}


def restore(
    edits: list[PathEdit],
    content: Callable[[Version], bytes | None],
    log: Path,
    linked: Container[str],
    receipt: tuple[Journal, RestoreRecord] | None = None,
) -> None:
    """Make edits that meet no obstacle, and journal their `receipt`. A failure changes nothing.

    The `linked` files are written in place, so that their other names (hard links) change too.
    """
    edits = _with_folders(edits)
    steps, subject = _steps(edits, linked), str(log)
    try:
        _write_log(log, _Phase.PREPARING, steps)
        for step in steps:
            subject = step.path
            _prepare(step, content)
        flush(_folders(steps))
        mark = receipt and (str(receipt[0].path), receipt[0].path.stat().st_size)
        _write_log(log, _Phase.MOVING, steps, mark)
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


def _with_folders(edits: list[PathEdit]) -> list[PathEdit]:
    planned = {edit.path: edit for edit in edits}
    for path, _, after, *_ in edits:
        while after and (path := os.path.dirname(path)) not in planned and not status_of(path):
            planned[path] = PathEdit(path, None, FOLDER)
    return sorted(planned.values())


def _steps(edits: list[PathEdit], linked: Container[str]) -> list[_Step]:
    """Order the steps: removals from the inside out, then the rest from the outside in."""
    token, changing = os.urandom(6).hex(), {edit.path for edit in edits}
    removals, others = [], []
    for number, (path, before, after, *_) in enumerate(edits):
        folder = os.path.dirname(path)
        while folder in changing:
            folder = os.path.dirname(folder)
        spare = os.path.join(folder, f".lurus-{token}-{number}")
        if before and (not after or is_folder(before) or is_folder(after)):
            removals.append(_Step(path, f"{spare}r", None, False))
        if after:
            now = status_of(path) if before and path in linked and _is_plain(after) else None
            in_place = bool(now and is_linked(now))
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
    now = read_path(path)[0]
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
    now = read_path(path)[0]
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
        if path == log and saved["phase"] == _Phase.MOVING:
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
        return any(line.startswith(_RECEIPTS) and line[-1:] == b"\n" for line in file)
    return False


def _write_log(
    log: Path, phase: _Phase, steps: list[_Step], journal: tuple[str, int] | None = None
) -> None:
    make_private_folder(log.parent)
    data = json.dumps({"version": _LOG_VERSION, "phase": phase, "steps": steps, "journal": journal})
    write_atomically(log, data.encode(), sync=True)
    flush([log.parent])


def _folders(steps: Iterable[_Step]) -> set[str]:
    """Return the folders that the steps touch, but for those that a step has replaced."""
    folders = {os.path.dirname(path) for step in steps for path in (step.path, step.spare)}
    return {each for each in folders if os.path.isdir(each)}


if __name__ == "__main__":
    _recover(Path(sys.argv[1]))
