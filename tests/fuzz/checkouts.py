"""Files that other programs leave in a checkout: git's pointers and settings, editable installs."""

import functools
import os
from unittest import mock

from fuzz.files import folder, saved
from lurus_server.environment.shell.editable import EditableInstalls
from lurus_server.git import layout
from lurus_server.secrets.git_settings import GitFiles
from lurus_server.secrets.masking import Secrets

SOURCES = (layout.__name__, GitFiles.__module__, EditableInstalls.__module__)
_TOKEN = "aB3dE5fG7hJ9kL1mN3"
_read_start = layout.read_start


def _confined():
    """A pointer or an include must not lead to the machine's own files."""

    def read_start(path):
        is_ours = os.path.isfile(path) and os.path.realpath(path).startswith(f"{folder()}/")
        return _read_start(path) if is_ours else b""

    return mock.patch.object(layout, "read_start", read_start)


def settings(data):
    """Whatever stands before it, a token in an address is found."""
    path = saved("settings/.git/config", data + f"\n\nurl = https://a:{_TOKEN}@b/\n".encode())
    secrets = Secrets()
    with _confined():
        GitFiles(secrets.set_source).watch_checkout(path.parents[1])
    assert _TOKEN not in secrets.mask(f"a {_TOKEN} b")


def pointers(data):
    """The lines are those of `.git`, `commondir`, `HEAD`, `gitdir` and a reference."""
    names = ("tree/.git", "own/commondir", "own/HEAD", "own/gitdir", "own/refs/a")
    for name, line in zip(names, [*data.split(b"\n"), *[b""] * len(names)], strict=False):
        saved(f"pointers/{name}", line + b"\n")
    with _confined():
        if folders := layout.git_folders(folder() / "pointers/tree"):
            assert (layout.loose_commit(folders.follow_head()[-1]) or "a").isalnum()
            assert (layout.named_checkout(folders.own) or folder()).is_absolute()


def installed(name, data):
    """A project is only ever turned to a place in the worktree."""
    checkout, worktree = folder() / "checkout", folder() / "worktree"
    path = saved(f"venv/lib/python3/site-packages/{name}", data.replace(b"/@", bytes(checkout)))
    with mock.patch.dict(os.environ, VIRTUAL_ENV=str(folder() / "venv"), PATH=""):
        try:
            found = EditableInstalls(checkout, worktree).variables(None).get("PYTHONPATH")
        finally:
            path.unlink()
    assert not found or (found.startswith(str(worktree)) and "\0" not in found)


PARTS = {
    "settings": settings,
    "pointers": pointers,
    "paths": functools.partial(installed, "a.pth"),
    "finder": functools.partial(installed, "__editable___a_finder.py"),
    "origin": functools.partial(installed, "a.dist-info/direct_url.json"),
}
SEEDS = {
    "settings": [
        '[http]\r\n\textraHeader = "Authorization: Basic YTpiM2Q1ZjdoOQ=="\r\nproxy = a:b%40c@d',
        '[include]\npath = ~/a # b\n[includeIf "gitdir:a"]\npath = "../.git/config"',
        "[a]\n\tsmtpPass = two \\\nwords ; c\n\tapi-key = 'x9y8z7w6'\ntoken = !gh auth token",
    ],
    "pointers": [f"gitdir: ../own\n.\nref: refs/a\n../tree/.git\n{'a' * 40}"],
    "paths": ["/@/src\r\nimport a\n/@/../b \n"],
    "finder": ["MAPPING = {'a': '/@/a', 'b': '/@/lib/b.py'}"],
    "origin": ['{"url": "file:///@/a%20b", "dir_info": {"editable": true}}'],
}
