"""Runs ripgrep, with results in a stable order and in bounded memory."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import AsyncIterator, Callable
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import trio

from lurus_server.core.errors import ToolError
from lurus_server.process.children import Child, send_and_close, spawn
from lurus_server.process.environment import child_environment
from lurus_server.tools.files.view import decode, readable
from lurus_server.tools.search.globs import Selector
from lurus_server.tools.search.program import find_ripgrep

TIMEOUT_SECONDS = 60
_BATCH_BYTES = 128 * 1024
_PIPE_BYTES = 64 * 1024
_FILL_SECONDS = 0.002
# Far more of a line is masked than shown, so that a secret across the cut is still recognised.
_LINE_COLUMNS = 32_000
_WALK = ["--hidden", "--glob=!.git"]
_ROW = re.compile(rb"([^\0]+)\0([^\n]*)\n")


class Listing(NamedTuple):
    """The files that one run of ripgrep has named."""

    first: list[str]  # in order, relative to the folder, and all allowed
    total: int  # includes files that are not allowed, so it must not be told of a content search
    complete: bool  # nothing was unreadable


async def list_files(
    flags: list[str],
    folder: Path,
    target: str,
    selector: Selector,
    allowed: Callable[[Path], bool],
    count: int,
) -> Listing:
    """Return the first `count` files that ripgrep names for `target`, or for "" in all of `folder`.

    `--sort` would cost ripgrep its threads, so we sort, and judge only files that might be shown.
    """
    first: list[bytes] = []
    total = 0
    is_allowed = cache(lambda name: allowed(folder / os.fsdecode(name[2:])))

    def take(data: bytes) -> bytes:
        nonlocal first, total
        *names, rest = data.split(b"\0")
        names = selector.select(names)
        total += len(names)
        if len(first) == count:
            last = first[-1]
            names = [name for name in names if name < last]
        first = list(islice(filter(is_allowed, sorted(first + names)), count))
        return rest

    arguments = [*flags, *selector.flags, *_WALK, "--", f"./{target}"]
    async with _ripgrep(arguments, folder) as child:
        waiting = bytearray()
        while chunk := await child.stdout.receive_some(_PIPE_BYTES):
            waiting += chunk
            if len(waiting) > _BATCH_BYTES:
                waiting = bytearray(await trio.to_thread.run_sync(take, bytes(waiting)))
            elif len(chunk) < _PIPE_BYTES // 4:
                # ripgrep writes each name by itself; waking for each would take a core from it.
                await trio.sleep(_FILL_SECONDS)
        problem = b"".join([chunk async for chunk in child.stderr]).decode(errors="replace").strip()
        code = await child.wait()
    if code not in (0, 1) and (problem or code != 2):
        raise ToolError(f"{problem or f'ripgrep ended with code {code}.'}\nCorrect the search.")
    await trio.to_thread.run_sync(take, bytes(waiting))
    return Listing([os.fsdecode(name[2:]) for name in first], total, complete=code != 2)


async def all_ignored(flags: list[str], top: Path, folder: Path) -> bool:
    """Tell whether a search of `top` would pass over all of `folder`, as it does a virtualenv."""
    if folder == top:
        return False
    # Rules that lead straight to the folder. Unlike globs, they yield to the ignore files there.
    rules, way = "", ""
    for part in folder.relative_to(top).parts:
        step = re.sub(r"[][\\*?{} ]", r"\\\g<0>", part)
        rules += f"{way}/*\n!{way}/{step}\n"
        way += f"/{step}"
    inside = os.fsencode(f"\0./{folder.relative_to(top)}/")
    arguments = [*flags, *_WALK, "--files", "--ignore-file=/dev/stdin", "./"]
    async with _ripgrep(arguments, top, stdin=True) as child:
        await send_and_close(child.stdin, os.fsencode(rules))
        names = b"\0"
        async for chunk in child.stdout:
            if inside in (names := names[-len(inside) :] + chunk):
                return False
        return await child.wait() != 2  # a folder on the way may be unreadable
    return False


async def search_files(
    flags: list[str], folder: Path, names: list[str], accept: Callable[[str, str], bool]
) -> None:
    """Pass each row of output, with its file's name, to `accept` until that returns False."""
    # With --text, ripgrep prints nothing but rows.
    layout = ["--text", "--threads=1", "--with-filename", "--no-heading", "--no-context-separator"]
    width = [f"--max-columns={_LINE_COLUMNS}", "--max-columns-preview"]
    arguments = [*flags, *layout, *width, "--", *(f"./{name}" for name in names)]
    async with _ripgrep(arguments, folder) as child:
        waiting = b""
        async for chunk in child.stdout:
            waiting, at = waiting + chunk, 0
            while row := _ROW.match(waiting, at):
                if not accept(os.fsdecode(row[1][2:]), readable(decode(row[2]))):
                    return
                at = row.end()
            waiting = waiting[at:]


@contextlib.asynccontextmanager
async def _ripgrep(
    arguments: list[str], folder: Path, *, stdin: bool = False
) -> AsyncIterator[Child]:
    program, confine = await find_ripgrep()
    quiet = ["--no-config", "--no-messages", "--no-ignore-messages", "--null"]
    with trio.move_on_after(TIMEOUT_SECONDS) as deadline:
        async with spawn(
            [program, *quiet, *arguments],
            cwd=folder,
            env=child_environment(None),
            stdin=stdin,
            confine=confine,
        ) as child:
            yield child
    if deadline.cancelled_caught:
        raise ToolError(f"The search took over {TIMEOUT_SECONDS} s. Search a smaller folder.")
