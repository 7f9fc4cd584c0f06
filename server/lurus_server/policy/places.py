"""What kind of place a path is, and so the category of reading or changing it.

Paths are strings here: `Path` objects would cost more than all the rest of a judgement.
"""

from __future__ import annotations

import contextlib
import os
import sys
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from lurus_server.core.sensitive import (
    PROTECTED,
    REGISTRY_SETTINGS,
    SKILL_FOLDERS,
    credential_stores,
    is_env_file,
    is_secret_name,
)
from lurus_server.core.workspace import within
from lurus_server.policy.fixtures import is_tracked_fixture
from lurus_server.policy.made import Made
from lurus_server.policy.nearby import Nearby

if TYPE_CHECKING:
    from collections.abc import Iterable

    from lurus_server.core.workspace import Workspace

Place = Literal[
    "temp", "state", "store", "protected", "project", "toolchain",
    "made",  # in /tmp, by the agent
    "scratch",  # the rest of /tmp, except checkouts
    "outside",
]  # fmt: skip

_TOOLCHAINS = (
    "/usr", "/bin", "/sbin", "/lib", "/lib64", "/nix/store", "/snap", "/go/pkg", "/opt/homebrew",
    "/opt/local", "/opt/conda", "/opt/hostedtoolcache", "/home/linuxbrew", "/Library/Developer",
    "/Library/Frameworks", "/Library/Java", "/System/Library", "/Applications/Xcode.app",
    "/etc/os-release", "/etc/lsb-release", "/etc/debian_version", "/etc/alpine-release",
    "/etc/alternatives", "/etc/ssl/certs", "/proc/cpuinfo", "/proc/meminfo", "/proc/version",
    "/proc/loadavg", "/proc/uptime", "/sys/fs/cgroup", "/sys/devices/system/cpu",
)  # fmt: skip
_HOME_TOOLCHAINS = (
    ".cargo/registry", ".cargo/git", ".cargo/bin", ".cargo/env", ".rustup", "go/pkg", "go/bin",
    ".nvm", ".volta", ".bun", ".deno", ".npm/_npx", ".npm/_logs", ".local/share/pnpm", ".pyenv",
    ".local/bin", ".local/lib", ".local/share/uv/python", ".local/share/uv/tools", ".cache/uv",
    ".cache/pypoetry/virtualenvs", ".virtualenvs", "miniconda3", "anaconda3", "miniforge3",
    ".conda/envs", ".m2/repository", ".gradle/caches", ".sdkman", ".rbenv", ".gem/ruby", ".asdf",
    ".local/share/mise", ".nuget/packages", ".pub-cache/hosted", ".ghcup", ".opam",
)  # fmt: skip
_TOOLCHAIN_VARIABLES = ("VIRTUAL_ENV", "CONDA_PREFIX", "GOROOT", "JAVA_HOME", "RUSTUP_HOME")
_SYSTEM_STORES = (
    "/proc", "/etc/shadow", "/etc/gshadow", "/etc/sudoers", "/etc/ssh", "/etc/ssl/private",
    "/run/secrets", "/var/run/secrets", "/dev/mem",
)  # fmt: skip
# Under a `.git` folder, also a submodule's or a worktree's, these choose programs for git to run.
_GIT_CONTROLS = frozenset({"config", "config.worktree", "hooks", "commondir"})


def _folders(paths: Iterable[object]) -> tuple[str, ...]:
    """Returns the paths as prefixes for `startswith`, in lower case since macOS ignores case."""
    return tuple(f"{str(path).rstrip('/')}/".lower() for path in paths)


class Places:
    def __init__(self, workspace: Workspace, *, disposable: bool = False) -> None:
        self.disposable = disposable  # the whole machine may be read and changed
        self.cwd = str(workspace.cwd)
        self.root = str(workspace.root)
        self.home = str(workspace.user_home)
        self.temp = str(workspace.temp)
        self.projects = (self.root, *map(str, workspace.added))
        self._project_folders = tuple(f"{path.rstrip('/')}/" for path in self.projects)
        self._state = _folders(workspace.state)
        self._tool_caches = _folders(state / workspace.cache_name for state in workspace.state)
        self._scratch = str(shared) if (shared := workspace.shared_temp()) else None
        self.made = Made(self._scratch)
        self.nearby = Nearby(workspace)

    def classify_path(self, path: str) -> Place:
        """Returns the kind of place in which an absolute path lies, without following links."""
        exact = f"{path}/"
        folded = exact.lower()
        if exact.startswith(f"{self.temp}/"):
            return "temp"
        if folded.startswith(self._state):
            return "toolchain" if folded.startswith(self._tool_caches) else "state"
        if folded.startswith(self._stores) and path not in _TOOLCHAINS:
            return "store"
        if folded.startswith(self._protected) or self._controls_git(folded):
            return "protected"
        # Where the home folder is the project, its dot files still are the user's, not the work's.
        if exact.startswith(self._project_folders) and not (
            self.root == self.home and exact.startswith(f"{self.home}/.")
        ):
            return "project"
        if exact.startswith(self._toolchains) or "/site-packages/" in exact:
            return "toolchain"
        if self.made.has_entry(path):
            return "made"
        return "scratch" if self._is_scratch(path) else "outside"

    def is_secret_file(self, path: str) -> bool:
        """Tells whether a file is secret: by its name, unless the agent made it.

        Installed packages are full of test keys, and `.env` may be a virtualenv.
        """
        name = os.path.basename(path)
        if not is_secret_name(name) or os.path.isdir(path):
            return False
        place = self.classify_path(path)
        if place in ("temp", "made") or (place == "toolchain" and not is_env_file(name)):
            return False
        return not (self.made.has_file(path) or is_tracked_fixture(self.root, path))

    def holds_stores(self, folder: str) -> bool:
        """Tells whether reading all that lies under `folder` would reach a credential store."""
        (prefix,) = _folders([folder])
        return any(
            store.startswith(prefix) and os.path.exists(path)
            for store, path in zip(self._stores, self._store_paths, strict=True)
        ) or any(state.startswith(prefix) for state in self._state)

    def holds_protected(self, folder: str) -> bool:
        (prefix,) = _folders([folder])
        return any(path.startswith(prefix) for path in (*self._protected, *self._state))

    def is_scratch_root(self, path: str) -> bool:
        return path == self._scratch

    def is_vast(self, folder: str) -> bool:
        """Tells whether a folder is too much for a rule to hand over.

        That is the home folder, or one above it or above the project.
        """
        return within(self.home, folder) or within(self.root, folder)

    @cached_property
    def _store_paths(self) -> list[str]:
        # Dotfile managers make a store a link to a folder that is otherwise ordinary.
        paths = credential_stores(self.home) + [f"{self.home}/{name}" for name in REGISTRY_SETTINGS]
        present = [os.path.realpath(path) for path in paths if os.access(path, os.F_OK)]
        return [*dict.fromkeys([*paths, *present]), *_SYSTEM_STORES]

    @cached_property
    def _stores(self) -> tuple[str, ...]:
        return _folders(self._store_paths)

    @cached_property
    def _protected(self) -> tuple[str, ...]:
        paths = [f"{project}/{name}" for project in self.projects for name in PROTECTED]
        return _folders([*paths, *(os.path.realpath(p) for p in paths if os.path.islink(p))])

    @cached_property
    def _toolchains(self) -> tuple[str, ...]:
        named = [sys.prefix, sys.base_prefix, *map(os.environ.get, _TOOLCHAIN_VARIABLES)]
        # Dotfile managers and small disks make links of these, and of single skills.
        named += [f"{self.home}/{name}" for name in (*_HOME_TOOLCHAINS, *SKILL_FOLDERS)]
        for name in SKILL_FOLDERS:
            with contextlib.suppress(OSError), os.scandir(f"{self.home}/{name}") as skills:
                named += [skill.path for skill in skills if skill.is_symlink()]
        paths = [*_TOOLCHAINS, *(os.path.realpath(path) for path in named if path)]
        if self.is_vast("/usr"):  # containers keep projects in /usr/src
            paths += ["/usr/bin", "/usr/lib", "/usr/include", "/usr/share", "/usr/local"]
        return tuple(f"{path}/" for path in paths if not self.is_vast(path))

    def _is_scratch(self, path: str) -> bool:
        if not self._scratch or not within(path, self._scratch):
            return False
        while path != self._scratch:
            if os.path.lexists(f"{path}/.git"):
                return False
            path = os.path.dirname(path)
        return True

    def _controls_git(self, folded: str) -> bool:
        _, found, inside = folded.partition("/.git/")
        if not found:
            return False
        parts = inside.split("/")
        if parts[0] in ("modules", "worktrees"):
            return not _GIT_CONTROLS.isdisjoint(parts)
        # The `.git` of a worktree is a file that says where the configuration is.
        return parts[0] in _GIT_CONTROLS or folded == f"{self.root}/.git/".lower()
