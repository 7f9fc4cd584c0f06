"""Run a uv command that changes dependencies, then pin the versions that it chose.

    uv run scripts/pin.py add rich                      # or: add --dev, add --optional, remove
    uv run scripts/pin.py lock --upgrade-package trio   # or: --upgrade
    uv run scripts/pin.py                               # after an edit by hand
    uv run scripts/pin.py --check                       # fail if the pins are stale

The pins are `constraint-dependencies` in pyproject.toml, which `uv run` and `uv sync` obey.
uv.lock is not committed, because it names the index of whoever wrote it.
"""

import collections
import re
import subprocess
import sys
import tomllib
from pathlib import Path

PYPROJECT = Path(__file__).resolve().parent.parent / "pyproject.toml"
_PINS = re.compile(r"^constraint-dependencies = \[(?:.*?\n)??\]$", re.MULTILINE | re.DOTALL)


def uv(*arguments: str) -> str:
    return subprocess.check_output(["uv", *arguments], cwd=PYPROJECT.parent, text=True)


def resolved() -> list[str]:
    """A pin for every package, on any platform. Only those with several versions need markers."""
    flags = "--all-extras --all-groups --no-emit-project --no-hashes --no-annotate --no-header"
    lines = uv("export", "--color", "never", "--quiet", *flags.split()).splitlines()
    versions = collections.Counter(line.partition("==")[0] for line in lines)
    return [line if versions[line.partition("==")[0]] > 1 else unmarked(line) for line in lines]


def unmarked(pin: str) -> str:
    return pin.partition(";")[0].strip()


def write(pins: list[str]) -> None:
    block = "".join(["constraint-dependencies = [\n", *(f'    "{pin}",\n' for pin in pins), "]"])
    PYPROJECT.write_text(_PINS.sub(lambda _: block, PYPROJECT.read_text()))


def check() -> None:
    pins = tomllib.loads(PYPROJECT.read_text())["tool"]["uv"]["constraint-dependencies"]
    pinned, used = set(map(unmarked, pins)), set(map(unmarked, resolved()))
    problems = [f"{pin} is not pinned." for pin in sorted(used - pinned)]
    problems += [f"{pin} is pinned but not used." for pin in sorted(pinned - used)]
    if problems:
        sys.exit("\n".join([*problems, "Run `uv run scripts/pin.py` and commit pyproject.toml."]))


def update(command: list[str]) -> None:
    """The pins are lifted meanwhile. uv keeps the versions in uv.lock wherever it can."""
    uv("lock", "--quiet")
    before = {path: path.read_bytes() for path in (PYPROJECT, PYPROJECT.with_name("uv.lock"))}
    try:
        write([])
        if command:
            uv(*command)
        write(resolved())
    except BaseException:
        for path, content in before.items():
            path.write_bytes(content)
        raise


if __name__ == "__main__":
    try:
        if sys.argv[1:] == ["--check"]:
            check()
        else:
            update(sys.argv[1:])
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)  # uv has said why
