"""What a session's commands may touch, in terms that both sandboxes can enforce."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lurus_server.core.files import make_private_folder
from lurus_server.core.sensitive import credential_stores
from lurus_server.core.workspace import real
from lurus_server.process.programs import writable_folders

if TYPE_CHECKING:
    from collections.abc import Iterable

    from lurus_server.core.workspace import Workspace

# The user's own caches stay closed: what is planted there would later run outside the sandbox.
_CACHES = {
    "XDG_CACHE_HOME": "xdg",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "npm_config_cache": "npm",
    "YARN_GLOBAL_FOLDER": "yarn",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "GOCACHE": "go-build",
    "GOPATH": "go",
    "GRADLE_USER_HOME": "gradle",
    "NUGET_PACKAGES": "nuget",
    "DOTNET_CLI_HOME": "dotnet",
}
# Without a network, the caches that hold dependencies are of use only as the user filled them.
_TEMPORARY = ("XDG_CACHE_HOME", "UV_CACHE_DIR", "npm_config_cache", "GOCACHE")
# Installations that tools keep in the user's cache folder, where they can still be read.
_INSTALLED = {
    "PLAYWRIGHT_BROWSERS_PATH": "ms-playwright",
    "POETRY_VIRTUALENVS_PATH": "pypoetry/virtualenvs",
}


class SandboxProfile(NamedTuple):
    """What a command may touch.

    All that is not hidden can be read. Where paths nest, the deeper one decides.
    """

    writable: tuple[Path, ...]
    hidden: tuple[Path, ...]
    read_only: bool  # as in `ask` and `plan` modes, which have no network either
    variables: dict[str, str]  # lead tools to caches that they may write


def read_only_policy(workspace: Workspace) -> SandboxProfile:
    variables = _installed(workspace)
    variables |= {name: str(workspace.temp / "cache" / _CACHES[name]) for name in _TEMPORARY}
    return SandboxProfile((workspace.temp,), _hidden(workspace), True, variables)


def agent_policy(workspace: Workspace, extra: Iterable[Path], cache: Path) -> SandboxProfile:
    """Returns the profile of `agent` mode, and makes the cache folders.

    `extra` is what settings and git need beyond the project.
    """
    folders = [workspace.root, *workspace.added, *extra]
    writable_folders.remember(folders, workspace.user_home)
    tools, cargo = cache / "tools", cache / "cargo"
    try:
        make_private_folder(tools)
        _make_cargo_home(cargo, workspace)
    except OSError:  # a read-only home
        tools, cargo = workspace.temp / "cache", workspace.temp / "cargo"
    variables = _installed(workspace)
    variables |= {name: str(tools / folder) for name, folder in _CACHES.items()}
    variables |= {"CARGO_HOME": str(cargo), "MAVEN_OPTS": f"-Dmaven.repo.local={tools}/maven"}
    shared = real("/tmp")
    precious = (workspace.root, workspace.user_home, *workspace.state, real(__file__))
    if not any(path.is_relative_to(shared) for path in precious):
        folders.append(shared)
    return SandboxProfile(
        (*folders, workspace.temp, tools, cargo), _hidden(workspace), False, variables
    )


def _hidden(workspace: Workspace) -> tuple[Path, ...]:
    stores = credential_stores(str(workspace.user_home))
    hidden = {*workspace.state, *map(real, stores)}
    # Dotfile managers fill a real folder with links to files that lie elsewhere.
    for folder in (*stores, *map(str, workspace.state)):
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            hidden |= {real(each.path) for each in entries if each.is_symlink() and each.is_file()}
    return tuple(sorted(hidden))


def _installed(workspace: Workspace) -> dict[str, str]:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or workspace.user_home / ".cache")
    return {
        name: str(cache / folder)
        for name, folder in _INSTALLED.items()
        if name not in os.environ and os.path.isdir(cache / folder)
    }


def _make_cargo_home(folder: Path, workspace: Workspace) -> None:
    """Makes a home for Cargo that links to the user's settings.

    Cargo has one variable for its cache and its settings, such as a registry mirror.
    """
    make_private_folder(folder)
    own = Path(os.environ.get("CARGO_HOME") or workspace.user_home / ".cargo") / "config.toml"
    if os.path.isfile(own):
        with contextlib.suppress(FileExistsError):
            (folder / own.name).symlink_to(own)
