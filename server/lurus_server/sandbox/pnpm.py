"""Runs pnpm with the project's own store: `pnpm.py PNPM STORE ARGUMENTS...`.

pnpm notes its store in `node_modules/.modules.yaml`, and refuses to go on with another. So that the
user and the sandbox can take turns, the note names ours only while pnpm changes packages. This
runs as a script inside the sandbox, and imports nothing of lurus.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

_CHANGES = {
    "add", "install", "i", "install-test", "it", "remove", "rm", "uninstall", "un", "update", "up",
    "upgrade", "link", "ln", "unlink", "prune", "dedupe", "rebuild", "rb", "fetch", "import",
    "patch", "patch-commit", "patch-remove", "approve-builds",
}  # fmt: skip
# The store's folder, and its version. The file is YAML or, in later versions of pnpm, JSON.
_NOTE = re.compile(r"""(?m)^(\s*"?storeDir"?: )["']?(.*?)(/v\d+)["']?(,?)$""")


def _notes(arguments: list[str]) -> list[Path]:
    """Return where the note may be: here, in a folder that is named, or in a workspace above."""
    starts = [Path(word.rpartition("=")[2]).absolute() for word in (".", *arguments)]
    folders = {each for start in filter(os.path.isdir, starts) for each in (start, *start.parents)}
    return [folder / "node_modules/.modules.yaml" for folder in folders]


def _name_store(note: Path, store: str) -> str | None:
    """Make a note name `store`, and return the store that it named."""
    with contextlib.suppress(OSError, ValueError):
        text = note.read_text()
        if found := _NOTE.search(text):
            line = found[1] + json.dumps(store + found[3]) + found[4]
            note.write_text(text[: found.start()] + line + text[found.end() :])
            return found[2]
    return None


def _users_store(pnpm: str) -> str:
    asked = subprocess.run([pnpm, "config", "get", "store-dir"], capture_output=True, text=True)
    if (chosen := os.path.expanduser(asked.stdout.strip())).startswith("/"):
        return chosen
    data = os.path.expanduser("~/Library" if sys.platform == "darwin" else "~/.local/share")
    return f"{os.environ.get('PNPM_HOME') or os.environ.get('XDG_DATA_HOME', data) + '/pnpm'}/store"


def main(pnpm: str, store: str, *arguments: str) -> int:
    env = {**os.environ, "npm_config_store_dir": store, "pnpm_config_store_dir": store}
    env["PNPM_HOME"] = store  # where it installs the version of itself that a project names
    if _CHANGES.isdisjoint(arguments) or os.environ.get("pnpm_config_store_dir") == store:  # noqa: SIM112
        os.execve(pnpm, [pnpm, *arguments], env)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    before = {note: _name_store(note, store) for note in _notes(list(arguments))}
    try:
        return subprocess.call([pnpm, *arguments], env=env)
    finally:
        for note, earlier in before.items():
            if note.exists():
                _name_store(note, earlier if earlier and earlier != store else _users_store(pnpm))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
