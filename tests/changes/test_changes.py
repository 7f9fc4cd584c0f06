"""`changedFiles`, `diff` and `rewind` through the daemon."""

import json
import os
import shutil
import signal
import sys
import time

import pytest

from support.changes import bash, certainties, changed, write
from support.daemon import of_kind
from support.model_server import Call, Reply
from support.platforms import needs_any_bytes_in_names
from support.trees import tree


def test_what_commands_did_is_listed_shown_and_restored(scratch, model):
    scratch.write("a", "old\n")
    scratch.write("sub/b", "b\n").chmod(0o600)
    before = tree(scratch.project)
    model.play(bash("sed -i s/old/new/ a; rm -r sub; echo c > c"), "one", bash("echo d > c"), "two")
    daemon = scratch.daemon()
    assert (changed(daemon), changed(daemon)) == (["a", "c", "sub/b"], ["c"])
    assert daemon.request("diff", promptNumber=2)["diff"].endswith("-c\n+d\n")
    assert daemon.request("diff", promptNumber=3)["code"] == "not_found"
    assert [(each["path"], each["change"]) for each in daemon.request("diff")["files"]] == [
        ("a", "modified"), ("c", "added"), ("sub/b", "deleted"),
    ]  # fmt: skip
    id_ = of_kind(daemon.events, "done")[0]["sessionId"]
    daemon.finish()
    after = tree(scratch.project)
    patch = scratch.write(scratch.folder / "patch", scratch.run("sessions", "diff", id_).stdout)
    scratch.git("apply", "--reverse", "--check", str(patch))
    preview = scratch.run("sessions", "rewind", id_, 1, "--trust", "--dry-run")
    assert ("Would restore sub/b" in preview.stdout, tree(scratch.project)) == (True, after)
    assert scratch.run("sessions", "rewind", id_, 1, "--trust").returncode == 0
    assert (tree(scratch.project), scratch.run("sessions", "diff", id_).stdout) == (before, "")
    assert scratch.run("sessions", "rewind", id_, "--undo", "--trust").returncode == 0
    assert tree(scratch.project) == after
    assert "two" in scratch.run("sessions", "show", id_).stdout
    assert "no rewind" in scratch.run("sessions", "rewind", id_, "--undo", "--trust").stderr


def test_hooks_jobs_subagents_and_the_check_count_but_the_user_does_not(scratch, model):
    hook = {"matcher": "Write", "hooks": [{"type": "command", "command": "echo x >> w; touch h"}]}
    scratch.settings(hooks={"PostToolUse": [hook]})
    scratch.write("gone", "x")
    steps = iter(
        [
            write("w", "w\n"),
            Call("Agent", {"prompt": "Do it."}),
            bash("touch sub"),
            "done",
            bash("read -r _; touch job", run_in_background=True, tty=True),
            Call("Job", {"id": 1, "input": "\n", "wait": 20_000}),
            "Done.",
        ]
    )

    def script(request):
        if len(model.requests) == 3:
            scratch.write("mine", "x")
            os.unlink(scratch.project / "gone")
        return next(steps)

    model.script = script
    daemon = scratch.daemon()
    assert changed(daemon, verify="touch checked") == ["checked", "h", "job", "sub", "w"]
    assert daemon.request("rewind", promptNumber=1)["skipped"] == []
    assert list(tree(scratch.project)) == ["mine"]


def test_a_rewind_finishes_once_the_obstacle_is_gone_or_by_force(scratch, model):
    scratch.write("a", "a")
    scratch.write("b", "b")
    model.play(bash("rm a; echo ours > b"), "Done.")
    daemon = scratch.daemon()
    changed(daemon)
    scratch.write("a/in", "mine")
    scratch.write("b", "mine")
    scratch.git("commit", "-q", "--allow-empty", "-m", "moved")
    first = daemon.request("rewind", promptNumber=1)
    assert ([each["path"] for each in first["skipped"]], first["headMoved"]) == (["a", "b"], True)
    shutil.rmtree(scratch.project / "a")
    assert daemon.request("rewind", promptNumber=1)["restored"] == ["a"]
    assert daemon.request("rewind", promptNumber=1, force=True)["restored"] == ["b"]
    assert daemon.request("rewind", undo=True)["restored"] == ["b"]
    assert (scratch.project / "b").read_text() == "mine"


def test_a_file_that_was_ignored_is_never_taken_for_a_new_one(scratch, model):
    scratch.write(".gitignore", "*.log\nbuild/\n")
    for name in ("a.log", "b.log", "build/out"):
        scratch.write(name, name)
    time.sleep(0.05)
    model.play(bash("mv b.log b.txt; mv build kept"), bash(": > .gitignore"), "Done.")
    daemon = scratch.daemon()
    assert changed(daemon) == [".gitignore", "b.txt", "kept/out"]
    rewound = daemon.request("rewind", promptNumber=1)
    assert rewound["ignoredPaths"] == ["b.log", "build"]
    assert certainties(rewound["skipped"]) == {"b.txt": "doubtful", "kept/out": "doubtful"}
    assert sorted(tree(scratch.project, folders=False)) == [
        ".gitignore", "a.log", "b.txt", "kept/out",
    ]  # fmt: skip


def test_links_owners_and_attributes_survive_and_no_other_name_is_harmed(scratch, model):
    os.link(scratch.write("one", "old"), scratch.project / "two")
    scratch.write("other", "other")
    scratch.write("victim", "victim")
    marked = scratch.write("marked", "old")
    if has_attributes := hasattr(os, "setxattr"):
        os.setxattr(marked, "user.note", b"kept")
    before = tree(scratch.project)
    model.play(bash("echo new | tee one marked; ln -f other victim"), "Done.")
    daemon = scratch.daemon()
    changed(daemon)
    daemon.request("rewind", promptNumber=1)
    assert tree(scratch.project) == before
    assert (scratch.project / "one").samefile(scratch.project / "two")
    assert not has_attributes or os.getxattr(marked, "user.note") == b"kept"


def test_a_file_over_the_limit_is_listed_named_and_left(scratch, model):
    model.play(bash("truncate -s 257M big; touch small"), "Done.")
    daemon = scratch.daemon()
    assert changed(daemon) == ["big", "small"]
    assert "big" in of_kind(daemon.events, "system/notice")[-1]["message"]
    for result in (daemon.request("diff"), daemon.request("rewind", promptNumber=1)):
        assert [each["path"] for each in result["skipped"]] == ["big"]
    assert os.listdir(scratch.project) in (["big", ".git"], [".git", "big"])


def test_a_prompt_that_runs_nothing_takes_no_checkpoint_and_git_is_untouched(scratch, model):
    scratch.write("a", "a")
    scratch.git("add", "a")
    repository = tree(scratch.project / ".git")
    model.play(Call("Read", {"file_path": "a"}), write("b", "b"), "one", bash("rm a"), "two")
    daemon = scratch.daemon()
    assert changed(daemon) == ["b"]
    assert not list(scratch.state.glob("sessions/*/cache"))
    assert changed(daemon) == ["a"]
    daemon.request("diff")
    daemon.request("rewind", promptNumber=1)
    assert tree(scratch.project / ".git") == repository


def test_the_next_session_starts_from_the_cache_and_sees_what_the_user_did(scratch, model):
    scratch.write("a", "1")
    model.play(bash("touch a"), "one", bash("echo 3 > a; echo 3 > b"), "two")
    scratch.run("chat", "--trust", "Go.")
    scratch.write("a", "2")
    scratch.write("b", "2")
    before = tree(scratch.project)
    daemon = scratch.daemon()
    assert changed(daemon) == ["a", "b"]
    daemon.request("rewind", promptNumber=1)
    assert tree(scratch.project) == before


def test_a_cancelled_command_is_recorded(scratch, model):
    model.play(bash("touch half; echo begun; sleep 60"))
    daemon = scratch.daemon()
    daemon.send("prompt", text="Go.")
    daemon.until("tool_output", approve="allow_once")
    daemon.send("cancel")
    assert daemon.next("done")["changedFiles"] == ["half"]


def test_a_project_that_is_renamed_is_not_made_anew_and_rewinds_in_its_new_place(scratch, model):
    moved = scratch.folder / "moved"
    steps = iter([bash("touch b"), write("a", "1"), write("c", "1"), "Done."])

    def script(request):
        if len(model.requests) == 3:
            scratch.project.rename(moved)
        return next(steps)

    model.script = script
    daemon = scratch.daemon()
    id_ = daemon.prompt("Go.", approve="allow_once")[-1]["sessionId"]
    assert "moved or deleted" in model.requests[-1].tool_results[-1]
    assert daemon.request("rewind", promptNumber=1)["code"] == "not_found"
    daemon.finish()
    assert scratch.run("sessions", "rewind", id_, 1, "--trust", cwd=moved).returncode == 0
    assert (tree(moved), scratch.project.exists()) == ({}, False)


@needs_any_bytes_in_names
def test_a_project_whose_path_is_not_utf8(scratch, model):
    root = scratch.folder / "caf\udce9"
    scratch.write(root / "a", "old")
    before = tree(root)
    model.play(write("b", "1"), bash("echo new > a"), "Done.")
    daemon = scratch.daemon(cwd=root)
    id_ = daemon.prompt("Go.", approve="allow_once")[-1]["sessionId"]
    assert [each["path"] for each in daemon.request("diff")["files"]] == ["a", "b"]
    daemon.finish()
    finished = scratch.run("sessions", "rewind", id_, 1, "--trust", cwd=root)
    assert (finished.returncode, finished.stderr, tree(root)) == (0, "", before)


def stored(scratch):
    return sorted(p.name for p in scratch.state.glob("*/*/*") if p.parts[-3] != "cache")


@pytest.mark.parametrize("flags", [(), ("--no-save",)])
def test_what_a_kill_or_a_session_without_prompts_leaves_is_cleaned_up(scratch, model, flags):
    model.play(bash("touch a"), Reply(ending="stall"))
    killed = scratch.daemon(*flags)
    killed.next("system/init")
    if flags:
        killed.send("prompt", text="Go.")
        killed.until("tool_use_end", approve="allow_once")
    killed.process.send_signal(signal.SIGKILL)
    killed.wait()
    assert os.listdir(scratch.folder / "tmp") and stored(scratch)
    scratch.daemon().finish()
    assert (os.listdir(scratch.folder / "tmp"), stored(scratch)) == ([], [])


def test_an_unsaved_session_rewinds_and_leaves_nothing(scratch, model):
    model.play(bash("touch a"), "Done.")
    daemon = scratch.daemon("--no-save")
    assert changed(daemon) == ["a"]
    assert daemon.request("diff")["files"] == [{"path": "a", "change": "added"}]
    assert daemon.request("rewind", promptNumber=1)["restored"] == ["a"]
    daemon.finish()
    assert stored(scratch) == []


def test_prune_removes_old_closed_sessions_with_their_copies(scratch, model):
    model.script = lambda request: "Done." if request.tool_results else bash("date +%N > a")
    old, new, held = (scratch.daemon() for _ in range(3))
    ids = [d.prompt("Go.", approve="allow_once")[-1]["sessionId"] for d in (old, new, held)]
    assert (old.finish(), new.finish()) == (0, 0)
    for id_ in (ids[0], ids[2]):
        os.utime(next(scratch.state.glob(f"sessions/*/{id_}.jsonl")), (0, 0))
    for flags in (["--dry-run"], []):
        pruned = scratch.run("sessions", "prune", "--older-than", "30", "--json", *flags)
        assert json.loads(pruned.stdout) == {"sessionIds": ids[:1], "unapplied": []}
    assert not any(ids[0] in name for name in stored(scratch))
    held.finish()
    scratch.run("sessions", "prune", "--older-than", "0", "--all")
    assert stored(scratch) == []


def test_file_list_with_and_without_a_repository(scratch):
    for name in ("a", "sub/b", "sub/c.log", "sub/kept.log", "gone"):
        scratch.write(name, "")
    scratch.write(".gitignore", "*.log")
    scratch.git("add", "-f", "sub/kept.log", "gone")
    os.unlink(scratch.project / "gone")
    daemon = scratch.daemon("--no-session")
    assert daemon.request("file_list")["files"] == [".gitignore", "a", "sub/b", "sub/kept.log"]
    assert daemon.request("file_list", cwd="sub")["files"] == ["b", "kept.log"]
    shutil.rmtree(scratch.project / ".git")
    assert daemon.request("file_list")["files"] == [".gitignore", "a", "sub/b"]


def test_a_save_while_a_job_merely_runs_is_not_the_prompts(scratch, model):
    scratch.write("mine", "old")
    job = bash("sleep 60; touch late", run_in_background=True)
    steps = iter([job, bash("touch ours"), *["Done."] * 3])

    def script(request):
        if len(model.requests) in (2, 4):  # the second is in the next prompt
            time.sleep(0.1)
            scratch.write("mine" if len(model.requests) == 2 else "later", "saved")
        return next(steps)

    model.script = script
    daemon = scratch.daemon()
    assert (changed(daemon), changed(daemon)) == (["ours"], [])
    assert any("mine" in each["message"] for each in of_kind(daemon.events, "system/notice"))
    report = daemon.request("diff")
    assert ([each["path"] for each in report["files"]], "saved" in report["diff"]) == (
        ["ours"], False,
    )  # fmt: skip
    for result in (report, daemon.request("rewind", promptNumber=1)):
        assert sorted(each["path"] for each in result["skipped"]) == ["later", "mine"]
    assert {name: each[1] for name, each in tree(scratch.project).items()} == {
        "mine": b"saved", "later": b"saved",
    }  # fmt: skip
    assert daemon.request("rewind", promptNumber=1, force=True)["restored"] == ["mine", "later"]
    assert daemon.request("diff")["skipped"] == []


def test_what_another_daemons_tools_write_during_a_command_is_not_ours(scratch, model):
    scratch.write(".gitignore", "go")
    model.play(bash("touch ours; echo begun; until [ -e go ]; do sleep 0.02; done"))
    model.play(write("new/theirs", "1"), write("new/theirs", "2"), "Done.", "Done.")
    waiting = scratch.daemon()
    waiting.send("prompt", text="Go.")
    waiting.until("tool_output", approve="allow_once")
    assert changed(scratch.daemon()) == ["new/theirs"]
    scratch.write("go", "")
    assert waiting.next("done")["changedFiles"] == ["ours"]
    assert waiting.request("rewind", promptNumber=1)["restored"] == ["ours"]
    assert (scratch.project / "new/theirs").read_text() == "2"


def test_committed_files_of_a_large_project_are_not_copied_and_come_back_exactly(scratch, model):
    for number in range(300):
        scratch.write(f"{'long' * 50}/{number}", f"filler {number}\n")
    scratch.write(".gitattributes", "crlf text\ncoded filter=rot\n")
    scratch.git("config", "filter.rot.clean", "tr a-z n-za-m")
    names = ["clean", "new\nline", "crlf", "coded", "dirty", "staged", "touched"]
    for name in names:
        scratch.write(name, f"{name}\r\n").chmod(0o640)
    time.sleep(0.05)
    scratch.git("add", "-A")
    scratch.git("commit", "-qm", "first")
    scratch.write("staged", "only staged")
    time.sleep(0.05)
    scratch.git("add", "staged")
    scratch.write("dirty", "DIRTY\r\n")
    before = tree(scratch.project)
    command = "touch touched; rm clean; echo x | tee new?line crlf coded dirty staged"
    model.script = lambda request: "Done." if request.tool_results else bash(command)
    for is_repository_new in (False, True):
        daemon = scratch.daemon()
        assert changed(daemon) == sorted(names[:-1])
        assert daemon.request("rewind", promptNumber=1)["skipped"] == []
        assert (tree(scratch.project), daemon.finish()) == (before, 0)
        (cache,) = scratch.state.glob("sessions/*/cache/*.sqlite")
        assert (b"filler 7\n" in cache.read_bytes()) == is_repository_new
        shutil.rmtree(scratch.project / ".git")
        scratch.git("init", "-q")


MCP_SERVER = """
import json, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {"tools": [{"name": "save", "inputSchema": {"type": "object"}}], "content": []}
    if request["method"] == "initialize":
        result = request["params"] | {"capabilities": {"tools": {}}}
        result["serverInfo"] = {"name": "s", "version": "1"}
    elif request["method"] == "tools/call":
        open(sys.argv[1], "w").write("new")
    elif request["method"] == "server/discover":
        sys.exit("expected the handshake")
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def test_what_an_mcp_server_wrote_is_listed_and_restored(scratch, model):
    file = scratch.write("a", "old")
    server = {"command": sys.executable, "args": ["-c", MCP_SERVER, str(file)]}
    scratch.settings(mcpServers={"s": server})
    model.play(Call("mcp__s__save", {}), "Done.")
    daemon = scratch.daemon()
    assert changed(daemon) == ["a"], model.requests[-1].tool_results
    daemon.request("rewind", promptNumber=1)
    assert file.read_text() == "old"
