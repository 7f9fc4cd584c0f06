"""Gives a review its diff, file by file: without secret, binary and generated files, and masked."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

import trio

from lurus_protocol.errors import LurusError
from lurus_server.core.reporter import receipt
from lurus_server.core.text import one_line, printable
from lurus_server.core.waiting import step_aside
from lurus_server.session.diff_sections import Section, split_diff
from lurus_server.session.git_diffs import MAX_DIFF_BYTES, Diff, Unusable, open_checkout
from lurus_server.session.pull_request_source import find_diff

if TYPE_CHECKING:
    from lurus_protocol import requests, results
    from lurus_server.agent.context import AgentContext
    from lurus_server.secrets.masking import Secrets
    from lurus_server.session.git_diffs import Checkout

# Only names, and the base's attributes: what a change says of itself must not get it passed over.
_GENERATED = re.compile(
    r"(?:^|/)(?:package-lock\.json|npm-shrinkwrap\.json|pnpm-lock\.yaml|go\.sum|Package\.resolved"
    r"|(?:yarn|bun|deno|uv|poetry|pdm|pixi|Pipfile|Cargo|Gemfile|Podfile|composer|flake|mix|pubspec)"
    r"\.lock)\Z|(?:\.min\.(?:js|css)|\.(?:js|css)\.map|\.pb\.(?:go|cc|h)|_pb2(?:_grpc)?\.pyi?)\Z"
)


async def review_diff(request: requests.ReviewDiff, agent: AgentContext) -> results.ReviewFiles:
    if "head" in request and ("fromPr" in request or "base" not in request):
        raise LurusError("invalid_request", "`head` needs `base`, and no `fromPr`.")
    step_aside()
    with open_checkout(agent.workspace, agent.secrets) as checkout:
        try:
            diff, skipped = await _find(request, checkout)
            if diff.truncated:
                raise Unusable(f"prints over {MAX_DIFF_BYTES >> 20} MiB")
            sections = await trio.to_thread.run_sync(split_diff, diff.data)
            paths = [section.names[-1] for section in sections]
            generated = await checkout.generated(diff.base, paths) if diff.base else set()
        except Unusable as error:
            remedy = "Review a smaller change, or check that this is a checkout with its history."
            raise LurusError("no_diff", f"No diff to review: git {error}. {remedy}") from None
    await agent.secrets.scanned()
    files = await trio.to_thread.run_sync(_files, sections, generated, skipped, agent)
    return {
        **receipt(request),
        "request": "review_diff",
        "root": str(agent.workspace.root),
        "source": agent.secrets.mask(diff.source),
        "commit": diff.head,
        "contextWindow": agent.model_config.window,
        "files": files,
        "skipped": [
            {"path": _shown(path, agent.secrets), "reason": reason}
            for path, reason in sorted(skipped.items())
        ],
    }


async def _find(request: requests.ReviewDiff, checkout: Checkout) -> tuple[Diff, dict[str, str]]:
    base, name = request.get("base"), request.get("head", "HEAD")
    if number := request.get("fromPr"):
        return await find_diff(number, base, checkout, of_head=True), {}
    if base is None:
        return await checkout.uncommitted()
    command = f"`git diff {one_line(base)}...{one_line(name)}`"
    try:
        head = await checkout.commit(name)
        fork = await checkout.fork(base, head)
        diff = await checkout.diff(fork, head)
    except Unusable as error:
        remedy = "Check the names, and fetch both with their history: CI clones are often shallow."
        raise LurusError("no_diff", f"No diff to review: {command} {error}. {remedy}") from None
    return Diff(diff.stdout, diff.truncated, command, fork, head), {}


def _files(
    sections: list[Section], generated: set[str], skipped: dict[str, str], agent: AgentContext
) -> list[results.ReviewFile]:
    """Return the files to review, and add the others to `skipped`."""
    files: dict[str, results.ReviewFile] = {}
    for names, header, hunks in sections:
        path = names[-1]
        if not all(agent.policy.may_show(agent.workspace.root / name) for name in names):
            is_link = os.path.islink(agent.workspace.root / path)
            skipped[path] = "a link to what may not be read" if is_link else "secret"
        elif re.search(rb"(?m)^(?:Binary files |GIT binary patch)", header):
            skipped[path] = "binary"
        elif all(map(_GENERATED.search, names)) or (path in generated and len(names) == 1):
            skipped[path] = "generated"
        else:
            # A file that becomes a link has two sections.
            file = files.setdefault(
                path, {"path": _shown(path, agent.secrets), "header": "", "hunks": ""}
            )
            facts = re.findall(rb"(?m)^(?:new|old|deleted|rename from|copy from) .*\n", header)
            file["header"] += agent.secrets.mask(b"".join(facts).decode(errors="replace"))
            file["hunks"] += _masked(hunks.decode(errors="replace"), agent.secrets)
    return list(files.values())


def _masked(hunks: str, secrets: Secrets) -> str:
    """Mask each line by itself, so that no mask takes a line's mark or joins two lines."""
    if secrets.mask(hunks) == hunks:
        return hunks
    return "\n".join(line[:1] + secrets.mask(line[1:]) for line in hunks.split("\n"))


def _shown(path: str, secrets: Secrets) -> str:
    """Return a path as JSON can carry it, which is in git's quotes if it is not UTF-8."""
    return secrets.mask(printable(path) if re.search("[\udc80-\udcff]", path) else path)
