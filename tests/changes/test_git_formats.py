"""Every format and layout of a repository works as the default ones do."""

import os
import re
import shlex
import shutil
import time

import pytest

from support.model_server import Call, Reply

INIT_OPTIONS = {"sha256": "--object-format=sha256", "reftable": "--ref-format=reftable"}
CHANGES = {
    "index 4": ["update-index --index-version 4"],
    "split index": ["config core.splitIndex true", "update-index --split-index"],
    "sparse index": ["sparse-checkout set --sparse-index src"],
    "packed refs": ["pack-refs --all"],
    "detached": ["checkout -q --detach"],
    "alias": ["symbolic-ref refs/heads/b refs/heads/main", "symbolic-ref HEAD refs/heads/b"],
}
KINDS = [
    "default",
    *INIT_OPTIONS,
    *CHANGES,
    "worktree",
    "submodule",
    "reftable, worktree",
    "sha256, worktree, sparse index",
    "submodule, sparse index",
]


def use_git_with_reftable(scratch):
    folders = [os.environ.get("LURUS_TEST_GIT"), scratch.env["PATH"]]
    scratch.env["PATH"] = os.pathsep.join(filter(None, folders))
    major, minor = re.findall(r"\d+", scratch.git("version"))[:2]
    if (int(major), int(minor)) < (2, 45):
        pytest.skip("needs git 2.45: name its folder in LURUS_TEST_GIT")


def make_checkout(scratch, kind):
    """Commit some files in a repository of that kind, which becomes `scratch.project`."""
    traits = kind.split(", ")
    if "reftable" in traits:
        use_git_with_reftable(scratch)
    shutil.rmtree(scratch.project / ".git")
    scratch.git("init", "-q", "-b", "main", *filter(None, map(INIT_OPTIONS.get, traits)))
    # Index version 4 spells a name by how it differs from the one before.
    for name in (".env.example", ".env.test", "src/a.py", "far/b.py"):
        scratch.write(name, "MODE=test\n")
    scratch.git("add", ".")
    scratch.git("commit", "-qm", "first")
    if "worktree" in traits:
        scratch.git("worktree", "add", "-q", "../linked")
        scratch.project = scratch.folder / "linked"
    if "submodule" in traits:
        outer = scratch.folder / "outer"
        scratch.git("init", "-q", outer)
        adding = ("-c", "protocol.file.allow=always", "submodule", "add", "-q", scratch.project)
        scratch.git(*adding, "inner", cwd=outer)
        scratch.project = outer / "inner"
    for trait in traits:
        for command in CHANGES.get(trait, ()):
            scratch.git(*command.split())


def read(name):
    return Call("Read", {"file_path": name})


def bash(command):
    return Call("Bash", {"command": command})


@pytest.mark.parametrize("kind", KINDS)
def test_a_repository_of_any_kind_is_read_reviewed_copied_and_rewound(scratch, model, kind):
    make_checkout(scratch, kind)
    scratch.write(".env.ci", "MODE=ci\n")
    daemon = scratch.daemon()

    model.play(Reply(calls=[read(".env.test"), read(".env.ci")]), bash("echo b >> src/a.py"), "ok")
    daemon.prompt("Edit", approve=lambda asked: "deny" if ".env" in str(asked) else "allow_once")
    tracked, untracked, _ = model.requests[-1].tool_results
    assert ("MODE=test" in tracked, "MODE=" in untracked) == (True, False)
    assert daemon.request("rewind", promptNumber=1, dryRun=True)["headMoved"] is False
    patch = daemon.request("diff")["diff"]
    assert patch.endswith(" MODE=test\n+b\n")
    assert [file["path"] for file in daemon.request("review_diff")["files"]] == ["src/a.py"]

    copy = scratch.folder / "copies/one"
    copy.parent.mkdir()
    assert daemon.request("checkout_copy", path=str(copy))["type"] == "result"
    for question in ("status --porcelain --branch", "log --format=%H", "ls-files -t"):
        assert scratch.git(*question.split(), cwd=copy) == scratch.git(*question.split())

    model.play(bash("git commit -qam second"), "ok")
    daemon.prompt("Commit", approve="allow_once")
    assert scratch.git("log", "--format=%s") == "second\nfirst\n"
    rewound = daemon.request("rewind", promptNumber=1)
    assert (rewound["restored"], rewound["headMoved"]) == (["src/a.py"], True)
    assert daemon.request("patch_apply", patch=patch)["files"] == ["src/a.py"]
    assert scratch.git("status", "--porcelain") == "?? .env.ci\n"


@pytest.mark.parametrize("kind", ["default", "packed refs", "reftable"])
def test_git_is_asked_once_and_runs_none_of_the_repositorys_programs(scratch, model, kind):
    make_checkout(scratch, kind)
    calls, ran = scratch.folder / "calls", scratch.folder / "ran"
    real = shlex.quote(shutil.which("git", path=scratch.env["PATH"]))
    counting = f'#!/bin/sh\necho "$1" >> {shlex.quote(str(calls))}\nexec {real} "$@"\n'
    scratch.write(scratch.folder / "bin/git", counting).chmod(0o755)
    scratch.write(".gitattributes", "* filter=own\n")
    for key in ("core.fsmonitor", "filter.own.clean"):
        scratch.git("config", key, f"touch {shlex.quote(str(ran))}")
    time.sleep(0.05)  # a stamp counts once the clock has ticked
    daemon = scratch.daemon(env={"PATH": f"{scratch.folder}/bin:{scratch.env['PATH']}"})

    def work():
        model.play(read(".env.test"), bash("true"), "ok")
        daemon.prompt("Go", approve="allow_once")
        return calls.read_text().split()

    first = work()
    assert "ls-files" in first
    assert (work(), ran.exists()) == (first, False)
