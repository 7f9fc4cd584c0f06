"""Random trees, random changes by tools, commands and the user, and a fault at each step."""

import builtins
import errno
import itertools
import os
import random
import shlex
import shutil
import subprocess
import types

import pytest

from lurus_protocol.codec import clean
from lurus_protocol.errors import LurusError
from lurus_server.changes import restore
from lurus_server.changes.recorded import Changes
from lurus_server.session.rewind import plan_taking_back
from lurus_server.storage.reader import JournalReader
from support.model_server import Call
from support.platforms import ODD_NAME
from support.trees import differing, tree

FOLDERS = ["", "", "src/", "src/deep/", "a b/", "é/"]
NAMES = ["a", "b.txt", "-dash", ":colon", "new\nline", 'q"uote', "*", ODD_NAME, "x.log"]
CONTENTS = [b"", b"one\ntwo\n", b"crlf\r\n", b"\0\1\2", b"caf\xe9\n", b"no end"]
CALLS = ["rename", "link", "mkdir", "symlink", "fsync", "fchmod", "chmod", "unlink"]


def any_name(rng):
    return rng.choice(FOLDERS) + rng.choice(NAMES)


def plant(rng, root):
    (root / ".gitignore").write_text("*.log\n")
    (root / "empty").mkdir()
    for _ in range(14):
        if not os.path.lexists(path := root / any_name(rng)):
            path.parent.mkdir(parents=True, exist_ok=True)
            if rng.random() < 0.15:
                path.symlink_to(rng.choice(["missing", "b.txt"]))
            else:
                path.write_bytes(rng.choice(CONTENTS) + rng.randbytes(2).hex().encode())
                path.chmod(rng.choice([0o644, 0o600, 0o755]))


def any_command(rng, root):
    files = [name for name in tree(root, folders=False) if not name.endswith(("log", "ignore"))]
    old, new = rng.choice(sorted(files) or ["a"]), any_name(rng).replace("x.log", "y")
    old, new, folder = (shlex.quote(f"./{n}") for n in (old, new, rng.choice(FOLDERS[2:])[:-1]))
    word = rng.randbytes(3).hex()
    return rng.choice(
        [
            f"echo {word} >> {old}",
            f"sed -i 's/[0-9a-f]/{word}/' {old}",
            f"rm -f {old}",
            f"chmod {rng.choice(['755', '600', '640'])} {old}",
            f"mv -fT {old} {new}",
            f"ln -sfT {word} {new}",
            f"rm -f {old}; mkdir -p {old}/in; echo {word} > {old}/in/f",
            f"mkdir -p made/{word}; echo {word} > made/{word}/f",
            f"mv -T {folder} {word} && ln -s $PWD/{word} {folder}",
            f"rm -rf {folder}; echo {word} > {folder}",
        ]
    )


def is_followed(name):
    return not name.endswith(".log")


class Run:
    """Plays the model and the user in turn, and notes who changed what."""

    def __init__(self, rng, root, scripts):
        self.rng, self.root, self.scripts = rng, root, scripts
        self.start = tree(root, folders=False)
        self.ours, self.users = set(), set()
        self._steps = self._play()

    def __call__(self, request):
        return next(self._steps)

    def _play(self):
        rng = self.rng
        for number in range(8):
            before = tree(self.root, folders=False)
            if rng.random() < 0.25:
                name = rng.choice(["tool.txt", "fresh/dir/t.txt", "tool.log"]) + str(number % 2)
                yield Call("Read", {"file_path": name})
                yield Call("Write", {"file_path": name, "content": rng.randbytes(4).hex()})
            else:  # through a file, since a command cannot hold a name that is not UTF-8
                (self.scripts / "step").write_bytes(os.fsencode(any_command(rng, self.root)))
                yield Call("Bash", {"command": f"bash {self.scripts}/step"})
            after = tree(self.root, folders=False)
            self.ours |= set(filter(is_followed, differing(before, after)))
            if rng.random() < 0.35:
                self._act_as_user(after, number)
        yield "Done."

    def _act_as_user(self, before, number):
        files = sorted(n for n, (kind, _) in before.items() if kind != "link" and n != ".gitignore")
        path = self.root / self.rng.choice([*files, f"mine{number}"])
        with open(path, "ab") as file:
            file.write(b"the user's %d" % number)
        self.users |= differing(before, tree(self.root, folders=False))


class Killed(BaseException):
    pass


def fail_at_each_step(journal, root, log, monkeypatch):
    """A failure must leave the tree as it was, and so must a kill once it is recovered from."""
    with open(journal, "rb") as file:
        changes = Changes(JournalReader(file, journal))
    edits = plan_taking_back(changes.edits, root, changes.copies, force=False).edits
    before = tree(root)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)

    def refuse(record):
        raise LurusError("storage_failed", "the end")

    receipt = types.SimpleNamespace(path=journal, append=refuse), {}

    def rename(source, target, real=os.rename):
        """The log's own renames never fail, since they are the moment of success."""
        real(source, target)

    for is_kill in (False, True):
        for step in itertools.count():
            calls = itertools.count()

            def failing(real, calls=calls, step=step, is_kill=is_kill):
                def call(*arguments, **options):
                    if (number := next(calls)) >= step and is_kill:
                        raise Killed
                    if number == step:
                        raise OSError(errno.ENOSPC, "No space left on device")
                    return real(*arguments, **options)

                return call

            with monkeypatch.context() as patch, pytest.raises((LurusError, Killed)):
                for name in CALLS:
                    patch.setattr(os, name, failing(getattr(os, name)))
                patch.setattr(os, "replace", rename)
                patch.setattr(restore, "open", failing(builtins.open), raising=False)
                restore.restore(edits, changes.copies.get, log, (), receipt)
            restore._recover(log)  # a fault may also have hit the taking back
            assert tree(root) == before, (is_kill, step)
            if next(calls) <= step:
                break


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(150 if metafunc.config.getoption("--full") else 5))


def test_every_byte_of_the_users_stays_and_the_report_matches_the_disk(
    scratch, model, monkeypatch, seed
):
    rng, root = random.Random(seed), scratch.project
    if seed % 2:
        shutil.rmtree(root / ".git")
    plant(rng, root)
    copy = shutil.copytree(root, scratch.folder / "copy", symlinks=True)
    (scripts := scratch.folder / "scripts").mkdir()
    model.script = run = Run(rng, root, scripts)
    daemon = scratch.daemon("--add-dir", str(scripts))
    done = daemon.prompt("Go.", approve="allow_once")[-1]
    start, end = run.start, tree(root, folders=False)

    only_ours = (run.ours - run.users) & differing(start, end)
    listed = set(done["changedFiles"])
    assert set(map(clean, only_ours)) <= listed <= set(map(clean, only_ours | run.ours & run.users))

    report = daemon.request("diff")
    assert report["skipped"] == []
    if report["diff"] and not run.ours & run.users:
        # Where a folder becomes a file, git is hindered by the ignored files that are not patched.
        for name in itertools.filterfalse(is_followed, start):
            os.unlink(copy / name)
        subprocess.run(["find", copy, "-mindepth", "1", "-type", "d", "-empty", "-delete"])
        apply = ["git", "apply", "--whitespace=nowarn"]
        subprocess.run(apply, input=report["diff"].encode(), cwd=copy, env=scratch.env, check=True)
        patched = tree(copy, folders=False)
        for name in only_ours:
            assert patched.get(name, [0, None])[1] == end.get(name, [0, None])[1], name

    (journal,) = scratch.state.glob("sessions/*/*.jsonl")
    fail_at_each_step(journal, root, scratch.folder / "logs/restore.json", monkeypatch)

    whole, preview = tree(root), daemon.request("rewind", promptNumber=1, dryRun=True)
    assert tree(root) == whole
    rewound = daemon.request("rewind", promptNumber=1)
    after = tree(root, folders=False)
    assert (preview["restored"], preview["skipped"]) == (rewound["restored"], rewound["skipped"])
    assert sorted(rewound["restored"]) == sorted(map(clean, differing(end, after)))
    skipped = {each["path"] for each in rewound["skipped"]}
    for name in only_ours:
        assert after.get(name) == start.get(name) or clean(name) in skipped, name
    assert run.users or not skipped or any(not is_followed(n) for n in differing(start, end))
    for name in run.users - run.ours:
        assert after.get(name) == end.get(name), name
    for name in run.users & run.ours & end.keys():
        if end[name][0] != "link" and b"the user's" in end[name][1]:
            assert any(b"the user's" in data for kind, data in after.values() if kind != "link")
    assert (root / "empty").is_dir()

    assert daemon.request("rewind", undo=True)["skipped"] == []
    assert tree(root) == whole
