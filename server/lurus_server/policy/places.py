"""What kind of place a path is, and so the category of reading or changing it.

Paths are strings here: `Path` objects would cost more than all the rest of a judgement.
"""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Literal

from lurus_server.core.sensitive import (
    PROTECTED,
    REGISTRY_SETTINGS,
    SKILL_FOLDERS,
    credential_stores,
    is_env_file,
    is_secret_name,
    is_test_data,
)
from lurus_server.core.workspace import Workspace, within
from lurus_server.git import layout
from lurus_server.git.listing import is_tracked
from lurus_server.policy.created import CreatedFiles
from lurus_server.policy.nearby import Nearby

Place = Literal[
    "temp", "state", "store", "protected", "project", "toolchain",
    "created",  # in /tmp, by the agent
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


def _folders(paths: Iterable[object]) -> tuple[str, ...]:
    """Return the paths as prefixes for `startswith`, in lower case since macOS ignores case."""
    return tuple(f"{str(path).rstrip('/')}/".lower() for path in paths)


def _holds_any(folder: str, prefixes: Iterable[str]) -> bool:
    return any(within(prefix, folder.lower()) for prefix in prefixes)


class Places:
    """The kinds of place that one workspace divides the file system into."""

    def __init__(
        self, workspace: Workspace, *, disposable: bool = False, created: CreatedFiles | None = None
    ) -> None:
        self.workspace = workspace
        self.disposable = disposable  # the whole machine may be read and changed
        self.cwd = str(workspace.cwd)
        self.root = str(workspace.root)
        self.home = str(workspace.user_home)
        self.temp = str(workspace.temp)
        self.projects = (self.root, *map(str, workspace.added))
        self._project_folders = tuple(f"{path.rstrip('/')}/" for path in self.projects)
        self._state = _folders(workspace.state)
        self._worktree = (f"{self.root}/",) if workspace.lies_in_state else ()
        self._tool_caches = _folders(state / workspace.cache_name for state in workspace.state)
        self.scratch = str(shared) if (shared := workspace.shared_temp()) else None
        self.created = created or CreatedFiles(workspace)
        self.nearby = Nearby(workspace)

    def classify_path(self, path: str) -> Place:
        """Return the kind of place in which an absolute path lies, without following links."""
        exact = f"{path}/"
        folded = exact.lower()
        if exact.startswith(f"{self.temp}/"):
            return "temp"
        if folded.startswith(self._state) and not exact.startswith(self._worktree):
            return "toolchain" if folded.startswith(self._tool_caches) else "state"
        if folded.startswith(self._stores) and path not in _TOOLCHAINS:
            return "store"
        # The `.git` of a worktree is a file that says where the configuration is.
        is_git_link = folded == f"{self.root}/.git/".lower()
        if folded.startswith(self._protected) or layout.controls_git(folded) or is_git_link:
            return "protected"
        # Where the home folder is the project, its dot files still are the user's, not the work's.
        if exact.startswith(self._project_folders) and not (
            self.root == self.home and exact.startswith(f"{self.home}/.")
        ):
            return "project"
        if exact.startswith(self._toolchains) or "/site-packages/" in exact:
            return "toolchain"
        if self.created.has_entry(path):
            return "created"
        return "scratch" if self._is_scratch(path) else "outside"

    def is_secret_file(self, path: str) -> bool:
        """Return whether a file is secret: by its name, unless the agent made it.

        Installed packages are full of test keys, and `.env` may be a virtualenv.
        """
        name = os.path.basename(path)
        if not is_secret_name(name) or os.path.isdir(path):
            return False
        place = self.classify_path(path)
        if place in ("temp", "created") or (place == "toolchain" and not is_env_file(name)):
            return False
        return not (self.created.has_file(path) or self._is_tracked_fixture(path))

    def holds_stores(self, folder: str) -> bool:
        """Return whether reading all that lies under `folder` would reach a credential store."""
        stores = [path for path in self._store_paths if within(path.lower(), folder.lower())]
        return any(map(os.path.exists, stores)) or _holds_any(folder, self._state)

    def holds_protected(self, folder: str) -> bool:
        return _holds_any(folder, (*self._protected, *self._state))

    def is_vast(self, folder: str) -> bool:
        """Return whether a folder is too much for a rule to hand over.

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
        paths = [
            f"{project}/{name}"
            for project in self.projects
            for name in (*PROTECTED, *layout.PROTECTED)
        ]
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
        if not self.scratch or not within(path, self.scratch):
            return False
        while path != self.scratch:
            if os.path.lexists(f"{path}/.git"):
                return False
            path = os.path.dirname(path)
        return True

    def _is_tracked_fixture(self, path: str) -> bool:
        """Return whether a file is named as test data, like `.env.test`, and git tracks it.

        Being tracked is not enough: a real `.env` gets committed by mistake.
        """
        name = path.removeprefix(f"{self.root}/")
        return name != path and is_test_data(name) and is_tracked(Path(self.root), name)
