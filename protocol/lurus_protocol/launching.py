"""Keeps a project's modules out of lurus's own processes, which run outside the sandbox.

PYTHONPATH often leads into the project, where the model may leave a module of any name. So Python
is told to ignore the variable, unless lurus can be found only there. Commands still get it. Every
start passes through here, so this imports little.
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
    ignoring = ["-E"] if sys.flags.ignore_environment or _should_ignore(env) else []
    return [sys.executable, "-P", *ignoring, "-m", name]  # -P keeps the working folder out


def leave_python_path() -> None:
    """Start the `lurus` command anew, if Python has heeded a PYTHONPATH that it should not."""
    if not sys.flags.ignore_environment and _should_ignore(os.environ):
        os.execv(sys.executable, [*python_module("lurus"), *sys.argv[1:]])


def _should_ignore(env: Mapping[str, str]) -> bool:
    if not (folders := python_path(env)):
        return False
    return _INSTALLED_IN not in folders or _INSTALLED_IN.startswith(f"{sys.prefix}/lib")
