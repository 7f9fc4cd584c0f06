"""Ignored paths, nested repositories, added folders and dependencies."""

import os
import shutil
import sqlite3

import pytest

from lurus_server.changes.cache import Cache
from support.changes import bash, certainties, changed, contents
from support.daemon import of_kind
from support.scratch import events_of
from support.trees import tree


def commit(scratch, folder=None):
    scratch.git("add", "-A", cwd=folder)
    scratch.git("commit", "-qm", "work", cwd=folder)


def repository(scratch, name, files):
    for each, text in files.items():
        scratch.write(os.path.join(name, each), text)
    scratch.git("init", "-q", cwd=scratch.project / name)
    commit(scratch, scratch.project / name)


def changes_and_comes_back(scratch, model, command, *flags, root=None):
    before = tree(root or scratch.project)
    model.play(bash(command), "Done.")
    daemon = scratch.daemon(*flags)
    names = changed(daemon)
    assert daemon.request("rewind", promptNumber=1)["skipped"] == []
    assert tree(root or scratch.project) == before
    return names


def test_a_folder_that_leaves_the_ignored_or_takes_its_inode_is_listed(scratch, model):
    scratch.write(".gitignore", "dist\nbuild\n")
    for name in ("dist/a", "build/b", "template/c"):
        scratch.write(name, name)
    command = "mv dist docs && git add docs && rm -rf build && cp -a template billing"
    model.play(bash(command), "Done.")
    daemon = scratch.daemon()
    assert changed(daemon) == ["billing/c", "docs/a"]
    assert [each["path"] for each in daemon.request("diff")["files"]] == ["billing/c", "docs/a"]


@pytest.mark.parametrize("rules", [".gitignore", "src/.gitignore"])
def test_a_tracked_file_that_returns_with_a_rule_against_it_is_followed(scratch, model, rules):
    scratch.write("src/a", "old")
    scratch.git("add", "src")
    shutil.rmtree(scratch.project / "src")
    model.play(bash(f"mkdir src; echo new > src/a; echo a > {rules}"), "Done.")
    assert changed(scratch.daemon()) == [rules, "src/a"]


def test_a_path_stays_followed_when_the_prompt_ignores_it(scratch, model):
    scratch.write("dist/a", "a")
    commit(scratch)
    command = "echo dist > .gitignore && git rm -rq dist"
    assert changes_and_comes_back(scratch, model, command) == [".gitignore", "dist/a"]


def test_a_submodule_is_judged_by_its_own_rules(scratch, model):
    repository(scratch, "sub", {"lib/a.js": "old", ".gitignore": "*.log"})
    scratch.write(".gitignore", "lib/")
    commit(scratch)
    before = contents(scratch.project)
    model.play(bash("sed -i s/old/new/ sub/lib/a.js; touch sub/x.log"), "Done.")
    daemon = scratch.daemon()
    assert changed(daemon) == ["sub/lib/a.js"]
    assert daemon.request("rewind", promptNumber=1)["ignoredPaths"] == ["sub/x.log"]
    assert contents(scratch.project) == before | {"sub/x.log": ""}


@pytest.mark.parametrize("name", ["child", "repos/child"])
def test_an_ignored_child_repository_is_followed(scratch, model, name):
    scratch.write(".gitignore", name.split("/")[0])
    repository(scratch, name, {"a": "old"})
    assert changes_and_comes_back(scratch, model, f"sed -i s/old/new/ {name}/a") == [f"{name}/a"]


def test_an_added_folder_is_followed(scratch, model):
    file = scratch.write(scratch.folder / "added" / "a", "old")
    command, flags = f"sed -i s/old/new/ {file}", ("--add-dir", str(file.parent))
    assert changes_and_comes_back(scratch, model, command, *flags, root=file.parent) == [str(file)]


def test_a_repository_that_comes_or_goes_is_named(scratch, model):
    repository(scratch, "api", {"a": "a"})
    model.play(bash("rm -rf api; git init -q web; touch web/b"), "Done.")
    daemon = scratch.daemon()
    done = daemon.prompt("Go.", approve="allow_once")[-1]
    named = {"api/.git": "unknown", "web/.git": "unknown"}
    assert certainties(done["uncertainChanges"]) == named
    assert certainties(daemon.request("rewind", promptNumber=1)["skipped"]) == named
    assert contents(scratch.project) == {"api/a": "a"}


@pytest.mark.parametrize("is_checkout", [True, False])
def test_untracked_dependencies_are_left_out_and_named_once(scratch, model, is_checkout):
    (root := scratch.project if is_checkout else scratch.folder / "plain").mkdir(exist_ok=True)
    command = "mkdir -p env/lib node_modules/x; touch env/{pyvenv.cfg,lib/a} node_modules/x/b own"
    model.play(bash(command), bash("touch env/lib/c"), "Done.")
    daemon = scratch.daemon(cwd=root)
    assert changed(daemon) == ["own"]
    report = daemon.request("diff")
    assert (report["skipped"], report["ignoredPaths"]) == ([], ["env", "node_modules"])


def test_tracked_dependencies_are_followed(scratch, model):
    scratch.write("node_modules/x/a", "old")
    commit(scratch)
    command = "echo new > node_modules/x/a"
    assert changes_and_comes_back(scratch, model, command) == ["node_modules/x/a"]


@pytest.mark.parametrize("page", range(6))
def test_a_damaged_cache_is_rebuilt(scratch, model, page):
    for number in range(8):
        scratch.write(f"f{number}", str(number) * 1000)
    model.play(bash("touch f0"), "Done.")
    scratch.run("chat", "--trust", "Go.")
    (cache,) = scratch.state.glob("sessions/*/cache/*.sqlite")
    with sqlite3.connect(cache) as database:
        (size,) = database.execute("PRAGMA page_size").fetchone()
    with open(cache, "r+b") as file:
        file.seek(page * size)
        file.write(bytes(size))
    model.play(bash("echo new | tee f*"), "Done.", bash("rm f*"), "Done.")
    daemon = scratch.daemon()
    assert (len(changed(daemon)), len(changed(daemon))) == (8, 8)
    assert daemon.request("rewind", promptNumber=2)["skipped"] == []
    assert list(contents(scratch.project).values()) == ["new\n"] * 8


def test_of_a_large_file_only_a_prompts_first_and_last_contents_are_kept(scratch, model):
    scratch.write("big", first := "x" * (2 << 20))
    model.play(*[bash("echo line >> big")] * 6, "Done.")
    daemon = scratch.daemon()
    assert changed(daemon) == ["big"]
    assert len(list(scratch.state.glob("sessions/*/*.files/*"))) == 2
    (cache,) = scratch.state.glob("sessions/*/cache/*.sqlite")
    assert cache.stat().st_size < 4 * len(first)
    assert of_kind(daemon.events, "system/notice") == []
    daemon.request("rewind", promptNumber=1)
    assert contents(scratch.project) == {"big": first}


def test_a_link_to_itself_comes_back_in_place_of_a_folder(scratch, model):
    (scratch.project / "loop").symlink_to("loop")
    command = "rm loop; mkdir loop; echo a > loop/a"
    assert changes_and_comes_back(scratch, model, command) == ["loop", "loop/a"]


def test_a_later_session_follows_nothing_new_in_a_folder_that_came_to_be_ignored(scratch, model):
    scratch.write("dist/deep/a", "a")
    model.play(bash("echo dist > .gitignore"), "Done.")
    assert scratch.run("chat", "--trust", "Go.").returncode == 0
    scratch.write("dist/deep/b", "b")
    command = "mv dist/deep dist/other; ln -s other dist/deep; echo x >> .gitignore"
    model.play(bash(command), "Done.")
    done = scratch.daemon().prompt("Go.", approve="allow_once")[-1]
    assert (done["changedFiles"], done.get("uncertainChanges")) == ([".gitignore"], None)


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_folder_comes_back_in_place_of_a_link_to_itself(scratch, model, is_committed):
    scratch.write("loop/deep/a", "a")
    if is_committed:
        commit(scratch)
    command = "rm -r loop; ln -s loop loop"
    assert changes_and_comes_back(scratch, model, command) == ["loop", "loop/deep/a"]


@pytest.mark.parametrize("force", [False, True])
def test_a_file_behind_a_link_to_itself_is_skipped(scratch, model, force):
    scratch.write("loop/a", "a")
    model.play(bash("echo new > loop/a; echo new > b"), "Done.")
    changed(daemon := scratch.daemon())
    shutil.rmtree(scratch.project / "loop")
    (scratch.project / "loop").symlink_to("loop")
    assert len(daemon.request("diff")["files"]) == 2
    rewound = daemon.request("rewind", promptNumber=1, force=force)
    assert rewound["restored"] == ["b"]
    assert [each["path"] for each in rewound["skipped"]] == ["loop/a"]


@pytest.mark.parametrize("flags", [(), ("--apply",)])
def test_a_tracked_folder_may_be_a_link_to_itself_from_the_start(scratch, model, flags):
    scratch.write("loop/a", "a")
    commit(scratch)
    shutil.rmtree(scratch.project / "loop")
    (scratch.project / "loop").symlink_to("loop")
    model.play(bash("rm loop; git checkout -q loop; echo new > loop/a"), "Done.")
    ended = scratch.run("chat", "--trust", "--approvals=sandboxed", "-ojson", *flags, "Go.")
    assert ended.returncode == 0, ended.stderr
    done = events_of(ended)[-1]
    assert (done["changedFiles"], done.get("uncertainChanges")) == (["loop", "loop/a"], None)
    assert (scratch.project / "loop/a").read_text() == "new\n"


def test_the_first_release_s_cache_is_removed(tmp_path):
    (tmp_path / "v2.sqlite").touch()
    Cache(tmp_path).close(None)
    assert not (tmp_path / "v2.sqlite").exists()
