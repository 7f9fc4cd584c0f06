"""Leads build tools to caches that confined commands may write.

The user's own caches stay closed, since what is planted there would later run outside the sandbox.
For the same reason each project has its own.
"""

from __future__ import annotations

import base64
import contextlib
import glob
import hashlib
import os
import re
import shlex
import shutil
import sys
import time
from pathlib import Path
from typing import NamedTuple

from lurus_server.core.files import make_private_folder, write_atomically
from lurus_server.core.workspace import Workspace, real

UNUSED_DAYS = 30
_FOLDERS = {
    "XDG_CACHE_HOME": "xdg",
    "XDG_STATE_HOME": "state",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "UV_TOOL_DIR": "uv-tools",
    "UV_TOOL_BIN_DIR": "bin",
    "PIPX_HOME": "pipx",
    "PIPX_BIN_DIR": "bin",
    "PIPX_MAN_DIR": "man",
    "POETRY_CACHE_DIR": "poetry",
    "VIRTUALENV_OVERRIDE_APP_DATA": "virtualenv",
    "CONDA_PKGS_DIRS": "conda",
    "JUPYTER_RUNTIME_DIR": "jupyter",
    "npm_config_cache": "npm",
    "YARN_GLOBAL_FOLDER": "yarn",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "GOCACHE": "go-build",
    "GOPATH": "go",
    "GOMODCACHE": "go/pkg/mod",
    "MAVEN_USER_HOME": "maven",
    "CCACHE_DIR": "ccache",
    "NUGET_PACKAGES": "nuget",
    "DOTNET_CLI_HOME": "dotnet",
}
# The user's own xcrun_db says which program /usr/bin/git starts, outside the sandbox too.
_XCODE = (
    {"xcrun_db": "xcrun_db", "CLANG_MODULE_CACHE_PATH": "clang"} if sys.platform == "darwin" else {}
)
_GRADLE_SETTINGS = ("gradle.properties", "init.gradle", "init.gradle.kts", "init.d")
_JUPYTER_SETTINGS = tuple(
    f"jupyter{app}_config.{suffix}"
    for app in ("", "_nbconvert", "_server", "_lab", "_notebook")
    for suffix in ("py", "json")
)
# These have one folder for cache and settings: its place in the home, and the settings in it.
_HOMES = {
    "CARGO_HOME": (".cargo", ("config.toml", "config")),
    "GRADLE_USER_HOME": (".gradle", _GRADLE_SETTINGS),
    "JUPYTER_CONFIG_DIR": (".jupyter", _JUPYTER_SETTINGS),
    "IPYTHONDIR": (".ipython", ("profile_default/ipython_config.py", "profile_default/startup")),
}
# Without a network, the caches that hold dependencies are of use only as the user filled them.
# The others here would lie in the project.
_READ_ONLY = {
    **{name: _FOLDERS[name] for name in ("XDG_CACHE_HOME", "UV_CACHE_DIR", "npm_config_cache")},
    "GOCACHE": "go-build",
    "RUFF_CACHE_DIR": "ruff",
    "MYPY_CACHE_DIR": "mypy",
    "HYPOTHESIS_STORAGE_DIRECTORY": "hypothesis",
    "CARGO_TARGET_DIR": "cargo-target",
}


class Caches(NamedTuple):
    """The folders for build tools, and the variables that lead there."""

    writable: tuple[Path, ...]
    readable: tuple[Path, ...]
    variables: dict[str, str]
    options: dict[str, str]  # words to add to those that a variable has
    programs: Path | None = None  # goes first on PATH

    def apply(self, env: dict[str, str]) -> None:
        env |= self.variables
        for name, words in self.options.items():
            env[name] = f"{env.get(name, '')} {words}".lstrip()
        if self.programs:
            env["PATH"] = f"{self.programs}:{env['PATH']}"


def temporary_caches(workspace: Workspace) -> Caches:
    """Return the caches of the modes that change nothing."""
    folder = workspace.temp / "lurus-cache"
    variables = {name: str(folder / inner) for name, inner in (_READ_ONLY | _XCODE).items()}
    variables["COVERAGE_FILE"] = str(workspace.temp / ".coverage")
    # pytest would change the mode of a folder that it made, which is refused.
    with contextlib.suppress(OSError):
        if real(folder) == folder:
            make_private_folder(folder / "pytest")
    pytest = shlex.join(["-o", f"cache_dir={folder}/pytest"])
    return Caches((), (), _find_installations(workspace) | variables, {"PYTEST_ADDOPTS": pytest})


def project_caches(workspace: Workspace, cache: Path) -> Caches:
    """Make the project's caches in our `cache` folder, and remove those long unused."""
    top = cache / workspace.cache_name
    try:
        make_private_folder(top / "tools")
        make_private_folder(top / "readable")
        os.utime(top)
        _remove_unused(top.parent)
    except OSError:  # a read-only home
        top = workspace.temp / "lurus-cache"
    tools = top / "tools"
    variables = {name: str(tools / inner) for name, inner in (_FOLDERS | _XCODE).items()}
    for name, (usual, settings) in _HOMES.items():
        variables[name] = str(tools / usual[1:])
        own = Path(os.environ.get(name) or workspace.user_home / usual)
        for each in settings:
            _link(tools / usual[1:] / each, own / each)
    _share_hook_repositories(workspace, tools / "xdg/pre-commit/db.db")
    variables["CONDA_REGISTER_ENVS"] = "false"  # it would note each one in the user's home
    maven = f"-Dmaven.repo.local={tools}/maven/repository"
    # From Maven 3.9 on, what the user built and installed is found there.
    maven += f" -Dmaven.repo.local.tail={workspace.user_home}/.m2/repository"
    writable = (tools, *_find_poetry_environments(workspace))
    programs = _wrap_pnpm(top / "readable/bin", tools / "pnpm")
    variables |= _find_installations(workspace)
    return Caches(writable, (top / "readable",), variables, {"MAVEN_OPTS": maven}, programs)


def prepare_mamba(workspace: Workspace, command: str) -> None:
    """Make the list of environments if mamba is about to. It cannot do without, nor move it."""
    if not re.search(r"mamba\s(?:[^\n;&|]{0,200}\s)?create\b", command):
        return
    with contextlib.suppress(OSError):
        (workspace.user_home / ".conda").mkdir(exist_ok=True)
        (workspace.user_home / ".conda/environments.txt").touch(exist_ok=False)


def _share_hook_repositories(workspace: Workspace, ours: Path) -> None:
    """Copy pre-commit's index of the hooks that the user has installed, if it is newer.

    They are then read where they lie. Cloning them again would need their host for every commit.
    """
    folder = os.environ.get("PRE_COMMIT_HOME") or _user_cache(workspace) / "pre-commit"
    with contextlib.suppress(OSError):
        changed = (theirs := Path(folder, "db.db")).stat().st_mtime
        if real(ours) == ours and not (ours.exists() and ours.stat().st_mtime >= changed):
            make_private_folder(ours.parent)
            write_atomically(ours, theirs.read_bytes())


def _find_installations(workspace: Workspace) -> dict[str, str]:
    """Name the installations in the user's cache folder, which commands go on using."""
    found = {}
    if (browsers := _native_cache(workspace) / "ms-playwright").is_dir():
        found["PLAYWRIGHT_BROWSERS_PATH"] = str(browsers)
    if environments := _find_poetry_environments(workspace):
        found["POETRY_VIRTUALENVS_PATH"] = str(environments[0].parent)
    return {name: os.environ.get(name, path) for name, path in found.items()}


def _user_cache(workspace: Workspace) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or workspace.user_home / ".cache")


def _native_cache(workspace: Workspace) -> Path:
    """Return the user's cache folder for the tools that follow each system's own custom."""
    is_mac = sys.platform == "darwin"
    return workspace.user_home / "Library/Caches" if is_mac else _user_cache(workspace)


def _find_poetry_environments(workspace: Workspace) -> list[Path]:
    """Find the environments that the user's Poetry made for this project, by its naming rule."""
    folder = real(_native_cache(workspace) / "pypoetry/virtualenvs")
    found: list[Path] = []
    for project in {workspace.cwd, workspace.root}:
        mark = base64.urlsafe_b64encode(hashlib.sha256(bytes(project)).digest())[:8].decode()
        found += folder.glob(f"*-{glob.escape(mark)}-py*")
    return found


def _link(link: Path, target: Path) -> None:
    # A command may have made a folder on the way lead elsewhere.
    if os.path.exists(target) and real(link.parent) == link.parent:
        with contextlib.suppress(OSError):
            make_private_folder(link.parent)
            link.symlink_to(target)


def _wrap_pnpm(folder: Path, store: Path) -> Path | None:
    """Write the `pnpm` that commands find first, if there is a real one. See `pnpm.py`."""
    if not (program := shutil.which("pnpm")):
        return None
    words = [sys.executable, "-IS", str(Path(__file__).with_name("pnpm.py")), program, str(store)]
    script = os.fsencode(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    with contextlib.suppress(OSError):
        if real(folder) == folder:
            make_private_folder(folder)
            write_atomically(folder / "pnpm", script, 0o700)
            return folder
    return None


def _remove_unused(projects: Path) -> None:
    for folder in projects.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - folder.lstat().st_mtime > UNUSED_DAYS * 86400:
                for inner, _, _ in os.walk(folder):
                    os.chmod(inner, 0o700)  # Go makes its modules read-only
                shutil.rmtree(folder)
