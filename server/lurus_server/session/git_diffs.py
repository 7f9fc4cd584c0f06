"""Makes diffs of a checkout that may be a stranger's, and leaves its repository as it is.

Its configuration can name programs for git to run. So git only looks up names there, or runs with
those programs switched off. Diffs are made and the remote is asked from an empty repository of ours
that borrows the checkout's objects. That also keeps a .gitattributes file from hiding a change by
calling it binary.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import trio

from lurus_server.checkpoints.listing import names, uses_sha256
from lurus_server.core.files import storing
from lurus_server.core.text import one_line
from lurus_server.process.git import git, make_private_repository
from lurus_server.sandbox.git_settings import disarming_settings

if TYPE_CHECKING:
    from collections.abc import Awaitable, Iterable, Iterator

    from lurus_server.core.workspace import Workspace
    from lurus_server.process.children import Finished
    from lurus_server.secrets.masking import Secrets

MAX_DIFF_BYTES = 32 * 1024 * 1024
MAX_FILE_BYTES = 8 * 1024 * 1024  # of an uncommitted file, which is copied to be compared
DIFF_SECONDS = 60
_STAGING = {
    "core.splitIndex": "false",  # which would write beside the user's index
    "core.sparseCheckout": "false",
    "core.safecrlf": "false",
    "core.looseCompression": "0",
}


class Diff(NamedTuple):
    data: bytes
    truncated: bool
    source: str  # where it is from, and whether that was confirmed
    base: str | None  # the commit that it starts from, if the checkout has it
    head: str | None  # the commit that it leads to, if there is one


class Unusable(Exception):
    """Why a source gives no diff, or no answer."""


@contextlib.contextmanager
def open_checkout(workspace: Workspace, secrets: Secrets) -> Iterator[Checkout]:
    with storing(workspace.temp):
        folder = tempfile.TemporaryDirectory(dir=workspace.temp)
    with folder:
        yield Checkout(workspace.root, Path(folder.name), secrets)


class Checkout:
    """Runs git for one diff. Every method raises `Unusable` if git fails."""

    def __init__(self, root: Path, empty: Path, secrets: Secrets) -> None:
        self.root, self.secrets = root, secrets
        self._private = empty
        # Under the name `index`, a diff would use it: for attributes, and to read files on disk.
        self._index = {"GIT_INDEX_FILE": str(empty / "staged")}
        self._is_made = False

    async def ask(self, *arguments: str, **options: Any) -> str:
        """Ask the checkout's own repository for a name."""
        return os.fsdecode((await self._git(*arguments, **options)).stdout).removesuffix("\n")

    async def private(self, *arguments: str, **options: Any) -> Finished:
        """Run git in our own repository."""
        await self._make_private()
        return await self._git(*arguments, git_dir=self._private, **options)

    async def commit(self, name: str) -> str:
        return await self.ask("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")

    async def fork(self, base: str, head: str) -> str:
        try:
            return await self.ask("merge-base", "--end-of-options", base, head)
        except Unusable as error:
            raise Unusable(f"finds no common commit: it {error}") from None

    async def diff(self, old: str, new: str) -> Finished:
        options = ["-r", "--patch", "--find-renames", "--no-ext-diff", "--no-textconv"]
        return await self.private("diff-tree", *options, old, new)

    async def uncommitted(self) -> tuple[Diff, dict[str, str]]:
        """Return the change from HEAD to the files on disk, and why it lacks some paths."""
        await self._make_private()
        settings = await disarming_settings(self.root) | _STAGING
        here = {"GIT_WORK_TREE": str(self.root)}
        flags = ["--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules=dirty"]
        status = await self._git("status", *flags, env=here, settings=settings)
        changed = sorted({entry[3:] for entry in names(status.stdout)})
        skipped = await trio.to_thread.run_sync(self._unfit, changed)
        env = here | self._index | {"GIT_OBJECT_DIRECTORY": str(self._private / "objects")}
        staging: Any = {"env": env, "settings": settings}
        try:
            head = await self.commit("HEAD")
        except Unusable:  # nothing is committed yet
            head = await self.ask("write-tree", **staging)
        await self._git("read-tree", head, **staging)
        listed = _listed(name for name in changed if name not in skipped)
        flags = ["--add", "--remove", "--replace", "-z", "--stdin"]
        await self._git("update-index", *flags, stdin=listed, **staging)
        diff = await self.diff(head, await self.ask("write-tree", "--missing-ok", **staging))
        truncated = diff.truncated or status.truncated
        return Diff(diff.stdout, truncated, "the uncommitted change", head, None), skipped

    async def generated(self, commit: str, paths: Iterable[str]) -> set[str]:
        """Return the paths that the commit's .gitattributes files call `linguist-generated`."""
        await self.private("read-tree", commit, env=self._index)
        flags = ["--cached", "-z", "--stdin", "linguist-generated"]
        done = await self.private("check-attr", *flags, env=self._index, stdin=_listed(paths))
        fields = names(done.stdout)
        pairs = zip(fields[::3], fields[2::3], strict=False)
        return {path for path, value in pairs if value in ("set", "true")}

    async def succeed(self, running: Awaitable[Finished], timeout: float) -> Finished:
        """Wait for a program, and turn any failure into `Unusable`."""
        try:
            done = await running
        except OSError as error:
            raise Unusable(f"cannot start ({error.strerror})") from None
        if done.code is None:
            raise Unusable(f"took over {timeout} s")
        if done.code:
            stderr = one_line(self.secrets.mask(done.stderr.decode(errors="replace")))
            raise Unusable(f"failed ({stderr or f'exit {done.code}'})")
        return done

    def _unfit(self, paths: list[str]) -> dict[str, str]:
        reasons = {path: "another repository" for path in paths if path.endswith("/")}
        for path in paths:
            with contextlib.suppress(OSError):  # it is deleted
                if os.lstat(self.root / path).st_size > MAX_FILE_BYTES:
                    reasons[path] = f"over {MAX_FILE_BYTES >> 20} MiB"
        return reasons

    async def _make_private(self) -> None:
        if not self._is_made:
            objects = self.root / await self.ask("rev-parse", "--git-path", "objects")
            with storing(self._private):
                make_private_repository(self._private, sha256=uses_sha256(self.root))
                (self._private / "objects/info").mkdir()
                (self._private / "objects/info/alternates").write_bytes(bytes(objects) + b"\n")
            self._is_made = True

    async def _git(
        self, *arguments: str, timeout: float = DIFF_SECONDS, **options: Any
    ) -> Finished:
        running = git(*arguments, cwd=self.root, timeout=timeout, limit=MAX_DIFF_BYTES, **options)
        return await self.succeed(running, timeout)


def _listed(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))
