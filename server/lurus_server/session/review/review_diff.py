"""Gives a review its diff, file by file: without secret, binary and generated files, and masked."""

from __future__ import annotations

import os
import re
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError
from lurus_protocol.review import MAX_BACKGROUND_CHARS
from lurus_server.core.text import printable
from lurus_server.environment.environment import Environment
from lurus_server.git.diff_sections import FileSection, split_diff
from lurus_server.git.diffs import (
    MAX_DIFF_BYTES,
    BaseBranch,
    Checkout,
    Diff,
    Unusable,
    open_checkout,
)
from lurus_server.secrets.masking import Secrets
from lurus_server.session.review.change import Change, find_change

if TYPE_CHECKING:
    from lurus_protocol import requests
    from lurus_protocol.common import SkippedFile

    _Files = dict[str, requests.ReviewFile]  # by their paths, which are not masked

_INSTRUCTION_FILES = ("AGENTS.md", "CLAUDE.md")  # the first that a folder has
_MAX_INSTRUCTION_BYTES = 1024 * 1024
# Only names, and the base's attributes: what a change says of itself must not get it passed over.
_GENERATED = re.compile(
    r"(?:^|/)(?:package-lock\.json|npm-shrinkwrap\.json|pnpm-lock\.yaml|go\.sum|Package\.resolved"
    r"|(?:yarn|bun|deno|uv|poetry|pdm|pixi|Pipfile|Cargo|Gemfile|Podfile|composer|flake|mix|pubspec)"
    r"\.lock)\Z|(?:\.min\.(?:js|css)|\.(?:js|css)\.map|\.pb\.(?:go|cc|h)|_pb2(?:_grpc)?\.pyi?)\Z"
)
_LFS_POINTER = re.compile(
    rb"@@ .*\n[-+ ]version https://git-lfs\.github\.com/spec/v1\n"
    rb"(?:[-+ ](?:oid sha256:[0-9a-f]{64}|size \d+)\n){2,4}"
)


async def find_review_files(
    request: requests.ReviewDiff, environment: Environment, window: int
) -> requests.ReviewFiles:
    if "head" in request and ("fromPr" in request or not request.keys() & {"base", "since"}):
        raise LurusError("invalid_request", "`head` needs `base` or `since`, and no `fromPr`.")
    secrets = environment.secrets
    await secrets.scanned()
    root, scratch = environment.workspace.root, environment.checkpoints.scratch
    with open_checkout(root, scratch, secrets.mask) as checkout:
        try:
            change = await find_change(request, checkout, secrets)
            whole, skipped = change.whole, dict(change.skipped)
            files = await _files_of(change.new or whole, change, skipped, checkout, environment)
            whole_files = change.new and await _files_of(whole, change, {}, checkout, environment)
            if whole_files:
                files = _widen(files, whole_files, change.conflicts, skipped)
            paths = [file["path"] for file in files.values()]
            instructions = await _read_instructions(whole.base, paths, checkout, environment)
        except Unusable as error:
            remedy = "Check that this is a checkout in which `git status` and `git diff` work."
            raise LurusError("no_diff", f"No diff to review: git {error}. {remedy}") from None
    left_out: list[SkippedFile] = [
        {"path": _shown(path, secrets), "reason": reason}
        for path, reason in sorted(skipped.items())
    ]
    found: requests.ReviewFiles = {
        "root": str(root),
        "source": secrets.mask(whole.source),
        "commit": whole.head,
        "contextWindow": window,
        "files": list(files.values()),
        "skipped": left_out,
        "scope": {
            "uncommitted": change.is_uncommitted,
            "base": _shown(whole.base.name, secrets) if whole.base else None,
            "fork": whole.fork,
            "head": whole.head,
            "since": change.since,
            "commits": change.commits,
            "files": len({*paths, *(each["path"].rstrip("/") for each in left_out)}),
        },
        "notes": [_shown(note, secrets) for note in change.notes],
        "description": secrets.mask(whole.description),
        "baseInstructions": instructions,
    }
    if whole_files is not None:
        found["wholeFiles"] = list(whole_files.values())
    return found


async def _files_of(
    diff: Diff,
    change: Change,
    skipped: dict[str, str],
    checkout: Checkout,
    environment: Environment,
) -> _Files:
    """Return the files to review in one of the change's diffs, and add the others to `skipped`."""
    if diff.truncated:
        problem = f"No diff to review: git prints over {MAX_DIFF_BYTES >> 20} MiB."
        raise LurusError("no_diff", f"{problem} Review a smaller change.")
    sections = await trio.to_thread.run_sync(split_diff, diff.data)
    paths, fork = [section.names[-1] for section in sections], change.whole.fork
    generated = await checkout.find_generated(fork, paths) if fork else set()
    return await trio.to_thread.run_sync(_choose_files, sections, generated, skipped, environment)


def _widen(files: _Files, whole: _Files, conflicts: set[str], skipped: dict[str, str]) -> _Files:
    """Take the whole change to each file whose new part may hide what no review has seen.

    A file may have been left out under its old name or as a binary one. One in conflict may have
    been kept as git left it. Those that are taken leave `skipped`.
    """
    renamed = {path for path, file in files.items() if "rename from " in file["header"]}
    doubtful = renamed | skipped.keys() | (conflicts - files.keys())
    widened = {path: file for path, file in whole.items() if path in doubtful}
    for path in widened:
        skipped.pop(path, None)
    return files | widened


async def _read_instructions(
    base: BaseBranch | None, paths: list[str], checkout: Checkout, environment: Environment
) -> list[requests.BaseInstructions]:
    """Return the base's instructions for the paths. The change's own could say anything."""
    if not (base and paths):
        return []
    blobs = await checkout.find_named(base.commit, _INSTRUCTION_FILES)
    folders = {folder for path in paths for folder in PurePosixPath(path).parents}
    found: list[requests.BaseInstructions] = []
    room, secrets = MAX_BACKGROUND_CHARS, environment.secrets
    for folder in sorted(folders, key=lambda each: (len(each.parts), each)):
        candidates = (str(folder / name) for name in _INSTRUCTION_FILES)
        path = next(filter(blobs.get, candidates), None)
        if path and room > 0 and environment.policy.may_show(checkout.root / path):
            data = await checkout.read_blob(blobs[path], _MAX_INSTRUCTION_BYTES)
            text = secrets.mask(data.decode("utf-8-sig", errors="replace"))[:MAX_BACKGROUND_CHARS]
            found.append({"path": _shown(path, secrets), "text": text})
            room -= len(text)
    return found


def _choose_files(
    sections: list[FileSection],
    generated: set[str],
    skipped: dict[str, str],
    environment: Environment,
) -> _Files:
    """Return the files to review, and add the others to `skipped`."""
    root, secrets = environment.workspace.root, environment.secrets
    files: _Files = {}
    for names, header, hunks in sections:
        path = names[-1]
        if not all(environment.policy.may_show(root / name) for name in names):
            is_link = os.path.islink(root / path)
            skipped[path] = "a link to what may not be read" if is_link else "secret"
        elif re.search(rb"(?m)^(?:Binary files |GIT binary patch)", header):
            skipped[path] = "binary"
        elif all(map(_GENERATED.search, names)) or (path in generated and len(names) == 1):
            skipped[path] = "generated"
        elif _LFS_POINTER.fullmatch(hunks):
            skipped[path] = "in Git LFS"
        else:
            if re.search(rb"(?m)^(?:index|new file mode) .*\b160000$", header):
                skipped.setdefault(f"{path}/", "the commits in a submodule")
            # A file that becomes a link has two sections.
            file = files.setdefault(
                path, {"path": _shown(path, secrets), "header": "", "hunks": ""}
            )
            facts = re.findall(rb"(?m)^(?:new|old|deleted|rename from|copy from) .*\n", header)
            file["header"] += secrets.mask(b"".join(facts).decode(errors="replace"))
            file["hunks"] += _masked(hunks.decode(errors="replace"), secrets)
    return files


def _masked(hunks: str, secrets: Secrets) -> str:
    """Mask each line by itself, so that no mask takes a line's mark or joins two lines."""
    if secrets.mask(hunks) == hunks:
        return hunks
    return "\n".join(line[:1] + secrets.mask(line[1:]) for line in hunks.split("\n"))


def _shown(path: str, secrets: Secrets) -> str:
    """Return a path as JSON can carry it, which is in git's quotes if it is not UTF-8."""
    return secrets.mask(printable(path) if re.search("[\udc80-\udcff]", path) else path)
