"""Keeps a project's modules out of lurus's own processes, which run outside the sandbox.

PYTHONPATH often leads into the project, where the model may leave a module of any name. So lurus
ignores the variable, unless it is itself installed there. Commands still get it. Every start
passes through here, so this imports little.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # `typing` itself is too slow for the start-up path
if TYPE_CHECKING:
    from collections.abc import Mapping

_INSTALLED_IN = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def python_path(env: Mapping[str, str] = os.environ) -> list[str]:
    """Return the folders of PYTHONPATH, as Python puts them on `sys.path`."""
    given = env.get("PYTHONPATH")
    return [os.path.abspath(entry) for entry in given.split(os.pathsep)] if given else []


def python_module(name: str, env: Mapping[str, str] = os.environ) -> list[str]:
    """Return the command that runs one of our modules in the environment `env`."""
    ignoring = ["-E"] if _foreign(python_path(env)) else []
    return [sys.executable, "-P", *ignoring, "-m", name]  # -P keeps the working folder out


def drop_foreign_paths() -> None:
    """Take off `sys.path` what `python_module` keeps off it, in a process that others started."""
    foreign = _foreign(python_path()) + _foreign([] if sys.flags.safe_path else sys.path[:1])
    libraries = (f"{sys.prefix}/lib", f"{sys.base_prefix}/lib")  # which PYTHONPATH may repeat
    sys.path[:] = [each for each in sys.path if each not in foreign or each.startswith(libraries)]


def _foreign(folders: list[str]) -> list[str]:
    return [] if _INSTALLED_IN in folders else folders
