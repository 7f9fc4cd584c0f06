"""Makes diffs of a checkout that may be a stranger's, and leaves its repository as it is.

Its configuration can name programs for git to run. So git only looks up names there, or runs with
those programs switched off. Diffs are made and the remote is asked from an empty repository of ours
that borrows the checkout's objects. That also keeps a .gitattributes file from hiding a change by
calling it binary. What must be fetched goes into our repository, and is gone with it.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from collections.abc import Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from lurus_server.core.files import storing
from lurus_server.core.text import one_line
from lurus_server.git.layout import make_private_repository
from lurus_server.git.listing import names, nul_ended
from lurus_server.git.remotes import REMOTE_KEYS, Remotes, parse_remotes, transport_variables
from lurus_server.git.run import git
from lurus_server.process.children import Finished
from lurus_server.storage.leftovers import held_folder

MAX_DIFF_BYTES = 32 * 1024 * 1024
DIFF_SECONDS = 60


class BaseBranch(NamedTuple):
    """What a change is to be merged into."""

    name: str
    commit: str


class Diff(NamedTuple):
    """A change as git prints it, and where it comes from."""

    data: bytes
    truncated: bool
    source: str  # where it is from, and whether that was confirmed
    fork: str | None  # the commit that it starts from, if we have it
    head: str | None  # the commit that it leads to, if there is one
    base: BaseBranch | None = None
    description: str = ""  # a pull request's title and text
    is_confirmed: bool = True  # or else it may not be the pull request that was asked for


class Unusable(Exception):
    """Why a source gives no diff, or no answer."""


@contextlib.contextmanager
def open_checkout(root: Path, scratch: Path, mask: Callable[[str], str]) -> Iterator[Checkout]:
    """Keep our repository in `scratch`, where no running job can change its settings."""
    with contextlib.ExitStack() as held:
        with storing(scratch):
            folder = held.enter_context(held_folder(scratch))
        yield Checkout(root, folder, mask)


class Checkout:
    """A checkout, for the time of one diff. Every method raises `Unusable` if git fails."""

    def __init__(self, root: Path, empty: Path, mask: Callable[[str], str]) -> None:
        self.root, self._mask = root, mask
        self.private = empty
        self.remotes = Remotes({}, {}, is_partial=False)  # known once our repository is made
        # Under the name `index`, a diff would use it: for attributes, and to read files on disk.
        self.index = {"GIT_INDEX_FILE": str(empty / "staged")}
        self._is_made = False

    async def ask(self, *arguments: str, **options: Any) -> str:
        """Ask the checkout's own repository for a name."""
        return os.fsdecode((await self.run(*arguments, **options)).stdout).removesuffix("\n")

    async def ask_privately(self, *arguments: str, **options: Any) -> str:
        return os.fsdecode((await self.run_privately(*arguments, **options)).stdout).strip()

    async def run_privately(self, *arguments: str, **options: Any) -> Finished:
        """Run git in our own repository, which reaches the checkout's remotes."""
        await self.make_private()
        options["env"] = transport_variables() | options.get("env", {})
        settings = self.remotes.settings
        return await self.run(*arguments, git_dir=self.private, settings=settings, **options)

    async def is_shallow(self) -> bool:
        await self.make_private()
        return (self.private / "shallow").exists()

    async def find_commit(self, name: str) -> str | None:
        """Return the commit that a name stands for in the checkout, or among what was fetched."""
        asked = ("rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}")
        await self.make_private()  # which fails outside a repository
        for ask in (self.ask, self.ask_privately):
            with contextlib.suppress(Unusable):
                return await ask(*asked)
        return None

    async def require_commit(self, name: str) -> str:
        if commit := await self.find_commit(name):
            return commit
        raise Unusable(f"finds no commit named {one_line(name)}")

    async def find_base(self, name: str) -> BaseBranch:
        return BaseBranch(name, await self.require_commit(name))

    async def is_ancestor(self, older: str, newer: str) -> bool:
        done = await self.run_privately("merge-base", "--is-ancestor", older, newer, codes=(0, 1))
        return done.code == 0

    async def count_commits(self, head: str, *without: str) -> int:
        return int(await self.ask_privately("rev-list", "--count", head, "--not", *without))

    async def diff_from_fork(self, base: BaseBranch, head: str, source: str) -> Diff:
        """Return what the commit `head` has changed since it parted from `base`."""
        if not (fork := await self.ask_privately("merge-base", base.commit, head, codes=(0, 1))):
            cause = ": this clone is shallow" if await self.is_shallow() else ""
            raise Unusable(f"finds no common commit{cause}")
        return (await self.diff(fork, head, source))._replace(base=base)

    async def diff_since(self, since: str, fork: str, head: str) -> tuple[Diff, set[str]]:
        """Return what `head` has changed since its ancestor `since`, apart from merging its base.

        That is its difference from what merging `fork` into `since` gives with nobody's help. So
        the way in which a conflict was settled counts as a change. The paths of the conflicts are
        returned too, since some have no markers, such as a file that only one side has deleted.
        """
        start, conflicts = since, list[str]()
        if not await self.is_ancestor(fork, since):
            flags = ["--write-tree", "--name-only", "--no-messages", "-z"]
            merged = await self.run_privately("merge-tree", *flags, since, fork, codes=(0, 1))
            if not merged.stdout:
                raise Unusable("cannot merge them")
            start, *conflicts = names(merged.stdout)
        return await self.diff(start, head, ""), set(conflicts)

    async def diff(self, old: str, new: str, source: str) -> Diff:
        options = ["-r", "--patch", "--find-renames", "--no-ext-diff", "--no-textconv"]
        try:
            done = await self.run_privately("diff-tree", *options, old, new)
        except Unusable as error:
            if not self.remotes.is_partial:
                raise
            raise Unusable(
                f"must fetch the files that this partial clone lacks, and {error}"
            ) from None
        return Diff(done.stdout, done.truncated, source, old, new)

    async def fetch(self, *refspecs: str) -> None:
        """Fetch from `origin` into our repository, with the history that a shallow clone lacks."""
        deepen = ["--unshallow"] if await self.is_shallow() else []
        await self.run_privately("fetch", "--quiet", "--no-tags", *deepen, "origin", *refspecs)

    async def find_named(self, commit: str, file_names: Iterable[str]) -> dict[str, str]:
        """Return the blobs of a commit's regular files that have one of these names, by path."""
        rows = (await self.run_privately("ls-tree", "-rz", commit)).stdout
        wanted = "|".join(map(re.escape, file_names))
        pattern = rf"(?:^|\0)100\d+ blob (\w+)\t((?:[^\0]*/)?(?:{wanted}))(?=\0)"
        return {path: blob for blob, path in re.findall(pattern, os.fsdecode(rows))}

    async def read_blob(self, blob: str, limit: int) -> bytes:
        return (await self.run_privately("cat-file", "blob", blob, limit=limit)).stdout

    async def find_generated(self, commit: str, paths: Iterable[str]) -> set[str]:
        """Return the paths that the commit's .gitattributes files call `linguist-generated`."""
        await self.run_privately("read-tree", commit, env=self.index)
        flags = ["--cached", "-z", "--stdin", "linguist-generated"]
        done = await self.run_privately(
            "check-attr", *flags, env=self.index, stdin=nul_ended(paths)
        )
        fields = names(done.stdout)
        pairs = zip(fields[::3], fields[2::3], strict=False)
        return {path for path, value in pairs if value in ("set", "true")}

    async def require_success(
        self, running: Awaitable[Finished], timeout: float, codes: tuple[int, ...] = (0,)
    ) -> Finished:
        """Wait for a program, and turn any failure into `Unusable`."""
        try:
            done = await running
        except OSError as error:
            raise Unusable(f"cannot start ({error.strerror})") from None
        if done.code is None:
            raise Unusable(f"took over {timeout} s")
        if done.code not in codes:
            stderr = one_line(self._mask(done.stderr.decode(errors="replace")))
            raise Unusable(f"failed ({stderr or f'exit {done.code}'})")
        return done

    async def make_private(self) -> None:
        if self._is_made:
            return
        said = await self.ask("rev-parse", "--show-object-format", "--git-path", "objects")
        object_format, _, objects = said.partition("\n")
        cut_off = self.root / objects / os.pardir / "shallow"
        with storing(self.private):
            make_private_repository(self.private, object_format, self.root / objects)
            if os.path.isfile(cut_off):
                shutil.copyfile(cut_off, self.private / "shallow")
        listing = await self.run("config", "--null", "--get-regexp", REMOTE_KEYS, codes=(0, 1))
        self.remotes = parse_remotes(listing.stdout)
        self._is_made = True

    async def run(
        self,
        *arguments: str,
        timeout: float = DIFF_SECONDS,
        codes: tuple[int, ...] = (0,),
        **options: Any,
    ) -> Finished:
        """Run git in the checkout's own repository. The exit `codes` count as answers."""
        options = {"cwd": self.root, "limit": MAX_DIFF_BYTES, **options}
        running = git(*arguments, timeout=timeout, **options)
        return await self.require_success(running, timeout, codes)
