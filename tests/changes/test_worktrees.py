"""Sessions in worktrees: their life, their patches, and applies."""

import json
import os
import subprocess
import sys

import pytest
import trio

import lurus
from support.model_server import Call
from support.platforms import needs_any_bytes_in_names
from support.scratch import events_of
from support.trees import tree

LINES = "".join(f"line {number}\n" for number in range(1, 10))


@pytest.fixture(autouse=True)
def checkout(scratch, model):
    """Each prompt is a command. The model runs it, and answers with what it printed."""

    def script(request):
        if request.body["messages"][-1]["role"] == "tool":
            return request.tool_results[-1] or "done"
        command = request.user_texts[-1].split("\n\n")[0]
        return "A check failed." if command[0] == "`" else Call("Bash", {"command": command})

    model.script = script
    scratch.write("a.txt", LINES)
    scratch.write(".gitignore", "*.log\n")
    commit(scratch)


def commit(scratch):
    scratch.git("add", "-A")
    scratch.git("commit", "-qm", "more")


def start(scratch, *flags):
    """A daemon in a worktree, and its `system/init`."""
    daemon = scratch.daemon("--worktree", *flags)
    return daemon, daemon.next("system/init")


def run(daemon, command):
    done = daemon.prompt(command, shell=True)[-1]
    assert done["status"] == "success", done


def read(scratch, name):
    return (scratch.project / name).read_text()


def batch(scratch, commands, *flags, **options):
    file = scratch.write(scratch.folder / "prompts.txt", "\n---\n".join(commands))
    flags = ("--trust", "--jobs=4", "--continue-on-error", "-o", "json", *flags)
    return json.loads(scratch.run("batch", file, *flags, **options).stdout)["results"]


def test_applies_bring_only_the_rest_and_each_can_be_undone(scratch):
    daemon, _ = start(scratch)
    run(daemon, "sed -i 's/line 1/one/' a.txt; echo n > new; rm .gitignore")
    assert read(scratch, "a.txt") == LINES
    first = daemon.request("session_apply")
    assert (first["files"], first["deleted"]) == ([".gitignore", "a.txt", "new"], [".gitignore"])
    assert daemon.request("session_apply")["undoNumber"] is None
    scratch.write("a.txt", read(scratch, "a.txt").replace("one", "mine"))
    run(daemon, "sed -i 's/line 9/nine/' a.txt; rm new")
    before = tree(scratch.project)
    for _ in range(2):
        assert daemon.request("session_apply")["files"] == ["a.txt", "new"]
        assert read(scratch, "a.txt") == LINES.replace("line 1", "mine").replace("line 9", "nine")
        assert daemon.request("rewind", undo=True)["skipped"] == []
        assert tree(scratch.project) == before


def test_a_conflict_changes_nothing(scratch):
    daemon, _ = start(scratch)
    run(daemon, "sed -i 's/line 1/one/' a.txt; touch new")
    scratch.write("a.txt", LINES.replace("line 1", "mine"))
    before = tree(scratch.project)
    assert daemon.request("session_apply")["code"] == "patch_conflict"
    assert tree(scratch.project) == before


def test_the_patch_makes_the_last_tree_of_the_first(scratch):
    scratch.write("dist/x", "x\n")
    scratch.write("latin", b"caf\xe9\n")
    commit(scratch)
    daemon, init = start(scratch)
    run(
        daemon,
        "echo dist >> .gitignore; git rm -rq dist; rm a.txt; mkdir a.txt; ln -s .. a.txt/up; "
        r"echo more >> latin; printf '\0' > nul; chmod +x nul; git init -q in; echo n > in/n",
    )
    patch = scratch.write(scratch.folder / "patch", daemon.request("diff")["diff"])
    scratch.git("apply", patch)
    differ = ["diff", "-r", "--no-dereference", "-x.git", scratch.project, init["worktree"]["path"]]
    assert subprocess.run(differ).returncode == 0


def test_the_model_has_its_worktree_and_cannot_write_the_checkout(scratch, model):
    theirs = scratch.project / "a.txt"
    model.script = None
    model.play(
        Call("Bash", {"command": f"python3 -c \"open('{theirs}', 'w')\""}),
        Call("Write", {"file_path": str(scratch.project / "b"), "content": "x"}),
        Call("Write", {"file_path": "c", "content": "needle\n"}),
        Call("Grep", {"pattern": "needle"}),
        Call("Bash", {"command": "cat c"}),
        "Done.",
    )
    before = tree(scratch.project)
    assert scratch.run("chat", "--trust", "--worktree", "Go.").returncode == 0
    assert tree(scratch.project) == before
    *_, found, printed = (request.tool_results[-1] for request in model.requests[1:])
    assert (found.strip(), printed.strip()) == ("c\n1:needle", "needle")
    model.play(Call("Bash", {"command": "cat c"}), "Done.")
    scratch.run("chat", "--trust", "--continue", "--mode=ask", "Look.")
    assert model.requests[-1].tool_results[-1].strip() == "needle"


def test_a_worktree_lasts_until_its_session_is_deleted(scratch):
    setup = "--setup=echo ready > made.log"
    assert "sessions apply" in scratch.run("chat", "--trust", setup, "echo 1 > n").stderr
    assert scratch.run("chat", "--trust", "--continue", "cat n made.log").stdout == "1\nready\n"
    (entry,) = json.loads(scratch.run("sessions", "--json").stdout)["sessions"]
    id_ = entry["sessionId"]
    fork = scratch.run("sessions", "fork", id_, "--trust").stdout.strip()
    assert scratch.run("chat", "--trust", "--resume", fork, "echo 2 >> n; cat n").stdout == "1\n2\n"
    assert "[unapplied_changes]" in scratch.run("sessions", "delete", id_).stderr
    assert scratch.run("sessions", "prune", "--older-than=0").stdout.count("Kept") == 2
    assert scratch.run("sessions", "apply", id_).returncode == 0
    assert read(scratch, "n") == "1\n"
    assert scratch.run("sessions", "delete", id_).returncode == 0
    assert scratch.run("sessions", "delete", fork, "--force").returncode == 0
    assert list(scratch.state.glob("sessions/*/*.worktree")) == []


@pytest.mark.parametrize("ending", ["close", "kill", "apply"])
def test_work_by_hand_outlasts_a_session_without_a_prompt(scratch, ending):
    daemon, init = start(scratch)
    id_ = init["sessionId"]
    scratch.write(f"{init['cwd']}/mine.txt", "by hand\n")
    if ending == "apply":
        daemon.request("session_apply")
    if ending == "kill":
        daemon.process.kill()
    daemon.close()
    start(scratch)[0].close()  # which sweeps, and leaves nothing of its own
    assert scratch.run("sessions", "prune", "--older-than=1").returncode == 0
    (entry,) = json.loads(scratch.run("sessions", "--json").stdout)["sessions"]
    assert (entry["sessionId"], entry["title"]) == (id_, "A worktree without a prompt")
    if ending == "apply":
        assert scratch.run("sessions", "undo", id_, "--trust").returncode == 0
        assert not (scratch.project / "mine.txt").exists()
    assert scratch.run("sessions", "apply", id_).returncode == 0
    assert read(scratch, "mine.txt") == "by hand\n"


def test_a_rewind_in_a_fork_changes_only_the_forks_worktree(scratch):
    daemon, init = start(scratch)
    run(daemon, "echo 1 > n")
    run(daemon, "echo 2 >> n")
    daemon.close()
    fork = scratch.run("sessions", "fork", init["sessionId"], "--trust").stdout.strip()
    assert scratch.run("sessions", "rewind", fork, "2", "--trust").returncode == 0
    for id_, content in ((fork, "1\n"), (init["sessionId"], "1\n2\n")):
        assert scratch.run("chat", "--trust", "--resume", id_, "cat n").stdout == content
    assert not (scratch.project / "n").exists()


def test_a_fork_into_a_worktree_rewinds_there_and_leaves_the_checkout(scratch):
    daemon = scratch.daemon()
    id_ = daemon.next("system/init")["sessionId"]
    run(daemon, "echo 1 > n")
    daemon.close()
    daemon = scratch.daemon("--no-session")
    daemon.send("session_start", fork=id_, worktree=True)
    init = daemon.next("system/init")
    assert daemon.request("rewind", sessionId=init["sessionId"], promptNumber=1)["deleted"] == ["n"]
    assert not os.path.exists(f"{init['cwd']}/n")
    assert read(scratch, "n") == "1\n"


def test_a_single_prompt_applies_only_a_success(scratch):
    failed = scratch.run("chat", "--trust", "--apply", "--max-turns=1", "rm a.txt")
    assert (failed.returncode, read(scratch, "a.txt")) == (1, LINES)
    finished = scratch.run("chat", "--trust", "--apply", "rm a.txt")
    assert (finished.returncode, "Deleted  a.txt" in finished.stderr) == (0, True)
    assert not (scratch.project / "a.txt").exists()


def test_a_single_prompt_applies_once_its_jobs_have_ended(scratch, model):
    scratch.write(
        "job.sh", "trap 'rm half; echo ok > whole; exit' TERM; sleep 60 & touch half; wait"
    )
    scratch.lengthen("process.children", GRACE_SECONDS=20)
    job = Call("Bash", {"command": "bash job.sh", "run_in_background": True})
    wait = Call("Bash", {"command": "until [ -e half ]; do sleep 0.01; done"})
    model.play(job, wait, "Done.", "Done.")
    finished = scratch.run("chat", "--trust", "--apply", "-o", "json", "Go.")
    applied, done = events_of(finished)[-2:]
    assert (applied["files"], done["type"], finished.returncode) == (["whole"], "done", 0)


@pytest.mark.parametrize(
    "command",
    [
        "git stash -u && git checkout -b fix",
        "git stash -u && git stash drop",
        "git stash -u && git switch main",
        "git stash -u && git stash apply",
        "git stash -u && git stash pop",
        "git checkout -f main",
        "git checkout -f feature",
        "git switch -c wip && git add -A && git commit -m wip && git switch feature",
        "git add -A && git commit -m wip && git switch -c fix HEAD~",
    ],
)
def test_a_stash_or_a_switch_takes_back_none_of_the_users_work(scratch, command):
    scratch.git("switch", "-qc", "feature")
    scratch.write("committed", "c\n")
    commit(scratch)
    scratch.write("a.txt", LINES.replace("line 1", "mine"))
    scratch.write("untracked", "u\n")
    daemon, _ = start(scratch)
    run(daemon, f"{command} && sed -i 's/line 9/nine/' a.txt && git commit -qam fix")
    assert daemon.request("diff")["files"] == [{"path": "a.txt", "change": "modified"}]
    assert daemon.request("session_apply")["files"] == ["a.txt"]
    assert read(scratch, "a.txt") == LINES.replace("line 1", "mine").replace("line 9", "nine")


@pytest.mark.parametrize(
    "commands",
    [
        ["git stash -u && git stash pop"],
        ["git stash -u", "git stash pop"],
        ["git add -A && git reset"],
        ["git checkout -b tidy"],
        ["git switch -c wip; git add -A; git commit -m wip; git switch main", "git merge wip"],
    ],
)
def test_work_that_git_left_in_place_can_be_removed(scratch, commands):
    scratch.write("a.txt", f"{LINES}debug\n")
    scratch.write("untracked", "u\n")
    daemon, _ = start(scratch)
    for command in (*commands, "sed -i /debug/d a.txt; rm untracked"):
        run(daemon, command)
    assert daemon.request("session_apply")["keptPaths"] == []
    assert scratch.git("status", "--short") == ""


@pytest.mark.parametrize(("mine", "new"), [("x/a", "x"), ("x", "x/a")])
def test_a_file_whose_place_the_users_stashed_work_needs_is_skipped(scratch, mine, new):
    scratch.write(mine, "mine\n")
    daemon, _ = start(scratch)
    run(daemon, f"git stash -u; mkdir -p $(dirname {new}); echo new > {new}; echo b > b")
    diff = daemon.request("diff")
    assert ([each["path"] for each in diff["skipped"]], diff["keptPaths"]) == ([new], [mine])
    assert daemon.request("session_apply")["code"] == "patch_conflict"
    run(daemon, "mv x y; git stash pop")
    assert daemon.request("session_apply")["files"] == ["b", new.replace("x", "y")]
    assert read(scratch, mine) == "mine\n"


def test_a_rewound_pop_takes_back_none_of_the_users_work(scratch):
    scratch.write("a.txt", f"{LINES}mine\n")
    daemon, _ = start(scratch)
    run(daemon, "git stash")
    run(daemon, "git stash pop")
    assert daemon.request("rewind", promptNumber=2, force=True)["restored"] == ["a.txt"]
    assert daemon.request("session_apply")["files"] == []


def test_lines_that_are_moved_after_a_pop_are_not_doubled(scratch):
    scratch.write("a.txt", f"{LINES}mine\n")
    daemon, _ = start(scratch)
    run(daemon, "git stash && git stash pop && sed -i -e '1i mine' -e '$d' a.txt")
    daemon.request("session_apply")
    assert read(scratch, "a.txt") == f"mine\n{LINES}"


def test_stashed_work_merges_where_git_converts_line_endings(scratch):
    scratch.git("config", "core.autocrlf", "true")
    mine = LINES.replace("line 1", "mine").replace("\n", "\r\n").encode()
    path = scratch.write("a.txt", mine)
    daemon, _ = start(scratch)
    run(daemon, "git stash && sed -i 's/line 9/nine/' a.txt")
    daemon.request("session_apply")
    assert path.read_bytes() == mine.replace(b"line 9", b"nine")


def test_a_clash_with_stashed_work_is_refused_until_that_is_back(scratch):
    scratch.write("a.txt", LINES.replace("line 1", "mine"))
    daemon, _ = start(scratch)
    run(daemon, "git stash && sed -i 's/line 1/theirs/' a.txt")
    assert [each["path"] for each in daemon.request("diff")["skipped"]] == ["a.txt"]
    assert daemon.request("session_apply")["code"] == "patch_conflict"
    run(daemon, "git restore a.txt && git stash pop && sed -i s/mine/theirs/ a.txt")
    assert daemon.request("session_apply")["files"] == ["a.txt"]
    assert read(scratch, "a.txt") == LINES.replace("line 1", "theirs")


def test_commits_on_a_branch_that_was_left_hold_off_a_deletion(scratch):
    daemon, _ = start(scratch)
    run(daemon, "git switch -c side && touch n && git add n && git commit -m n && git switch main")
    assert daemon.request("session_delete")["code"] == "unapplied_changes"
    assert daemon.request("session_delete", force=True)["type"] == "result"


@pytest.mark.parametrize(
    ("command", "ref"),
    [
        ("git switch -c side; touch n; git add n; git commit -m n; git switch main", "side"),
        ("touch n; git stash -u", "stash@{0}"),
    ],
)
def test_work_on_another_branch_or_in_a_stash_is_named(scratch, command, ref):
    scratch.write("a.txt", "mine\n")
    daemon, _ = start(scratch)
    run(daemon, "git stash && git stash apply")
    assert daemon.request("session_apply")["otherRefs"] == []
    run(daemon, command)
    assert [each["path"] for each in daemon.request("diff")["skipped"]] == ["n"]
    assert f"n: Its change is only in {ref}" in daemon.request("session_apply")["message"]
    run(daemon, "touch other")
    applied = daemon.request("session_apply")
    assert (applied["files"], applied["otherRefs"]) == (["other"], [ref])


def test_a_diff_names_what_it_leaves_out(scratch):
    command = "touch n; git stash -u; mkdir node_modules; touch node_modules/x other"
    (result,) = batch(scratch, [command])
    assert scratch.run("sessions", "diff", result["sessionId"]).stderr.splitlines() == [
        "Left out the changes that are only in these stashes or branches: stash@{0}",
        "Left out as ignored, as dependencies or as output of --verify: node_modules",
    ]


def test_a_merge_that_is_under_way_can_be_finished(scratch):
    for branch in ("side", "other"):
        scratch.git("switch", "-qc", branch, "main")
        scratch.write("a.txt", branch)
        commit(scratch)
    with pytest.raises(subprocess.CalledProcessError):
        scratch.git("merge", "side")
    daemon, init = start(scratch)
    run(daemon, "echo both > a.txt; git add a.txt; git -c core.editor=true merge --continue")
    assert scratch.git("log", "-1", "--format=%s", cwd=init["cwd"]).startswith("Merge branch")
    daemon.request("session_apply")
    assert read(scratch, "a.txt") == "both\n"


def test_a_patch_that_was_applied_by_hand_holds_off_no_deletion(scratch):
    (result,) = batch(scratch, ["rm a.txt; echo n > new"])
    scratch.git("apply", result["patchFile"])
    assert scratch.run("sessions", "delete", result["sessionId"]).returncode == 0


def test_a_checkout_that_was_moved_is_named(scratch):
    (result,) = batch(scratch, ["touch new"])
    moved = scratch.project.rename(scratch.folder / "moved")
    assert "Move it back" in scratch.run("sessions", "apply", result["sessionId"], cwd=moved).stderr
    moved.rename(scratch.project)
    assert scratch.run("sessions", "apply", result["sessionId"]).returncode == 0


def test_the_python_api_applies(scratch):
    async def work():
        options = {"cwd": scratch.project, "env": scratch.env, "trust": True}
        async with lurus.open_session(worktree=True, setup="echo s > s.log", **options) as session:
            await session.prompt("cp s.log new")
            return await session.apply()

    assert (trio.run(work)["files"], read(scratch, "new")) == (["new"], "s\n")


def test_a_batch_keeps_stashed_work_and_its_apply_can_be_undone(scratch):
    scratch.write("a.txt", "mine\n")
    scratch.write("untracked", "u\n")
    before = tree(scratch.project)
    (result,) = batch(scratch, ["git stash -u && git checkout -b fix && touch new"], "--apply")
    assert tree(scratch.project).keys() - before.keys() == {"new"}
    assert scratch.run("sessions", "undo", result["sessionId"], "--trust").returncode == 0
    assert tree(scratch.project) == before


def test_what_leaves_an_ignored_folder_or_changes_in_a_submodule_is_applied(scratch):
    inner = scratch.folder / "inner"
    scratch.git("init", "-q", str(inner))
    scratch.write(inner / "lib/a.js", "a\n")
    scratch.git("add", "-A", cwd=inner)
    scratch.git("commit", "-qm", "first", cwd=inner)
    scratch.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(inner), "sub")
    scratch.write(".gitignore", "lib/\ndist/\n")
    command = "mv dist docs && git add docs; sed -i s/a/b/ sub/lib/a.js; echo n > sub/lib/new.js"
    batch(scratch, [command], "--apply", "--setup=mkdir dist; echo d > dist/d")
    names = ("docs/d", "sub/lib/a.js", "sub/lib/new.js")
    assert [read(scratch, name) for name in names] == ["d\n", "b\n", "n\n"]


@pytest.mark.parametrize("flags", [[], ["--no-save"]])
def test_like_context_elsewhere_hides_no_conflict(scratch, flags):
    body = "a\nb\nc\nretries = {}\nd\ne\nf\n"
    scratch.write("code", f"first\n{body.format(3)}second\n{body.format(5)}end\n")
    commit(scratch)
    results = batch(scratch, [f"sed -i 's/= 3/= {n}/' code" for n in (4, 5)], "--apply", *flags)
    assert [each["patchStatus"] for each in results] == ["applied", "conflict"]


@pytest.mark.parametrize("later", [None, "touch later"])
def test_a_batch_applies_the_patches_that_it_has_shown(scratch, later):
    state = f"--state={scratch.folder / 'state'}"
    (first,) = batch(scratch, ["touch new"], "--worktree", state)
    if later:
        scratch.run("chat", "--trust", "--resume", first["sessionId"], later)
    (second,) = batch(scratch, ["touch new"], "--apply", state)
    assert (second["reused"], second["patchStatus"]) == (True, "applied")
    assert ("b/later" in second["patch"]) == (scratch.project / "later").exists() == bool(later)


def test_long_patches_are_delivered_whole(scratch):
    commands = [f"seq 300000 > long{number}" for number in range(4)]
    flags = ("--apply", f"--state={scratch.folder / 'state'}")
    for _ in range(2):
        results = batch(scratch, commands, *flags)
        assert all(each["patch"].endswith("+300000\n") for each in results)
        assert [each["patchStatus"] for each in results] == ["applied"] * 4
    diff = scratch.run("sessions", "diff", results[0]["sessionId"])
    assert diff.stdout == results[0]["patch"]


@needs_any_bytes_in_names
def test_a_project_whose_name_is_not_utf8(scratch):
    folder = scratch.project.rename(scratch.folder / os.fsdecode(b"caf\xe9"))
    (result,) = batch(scratch, ["touch new"], "--apply", cwd=folder)
    assert (result["patchStatus"], (folder / "new").exists()) == ("applied", True)
    scratch.run("sessions", "undo", result["sessionId"], "--trust", cwd=folder)
    assert not (folder / "new").exists()


def test_a_check_imports_the_worktrees_code_and_not_the_checkouts(scratch):
    scratch.write("src/pkg.py", "")
    venv = scratch.folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (site,) = venv.glob("lib/*/site-packages")
    scratch.write(site / "pkg.pth", f"{scratch.project}/src\n")
    env = {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{scratch.env['PATH']}"}
    commands, verify = ["echo 'exit(1)' > src/pkg.py", "true"], "--verify=python -c 'import pkg'"
    broken, sound = batch(scratch, commands, verify, env=env)
    assert (broken["error"]["code"], sound["error"]) == ("verify_failed", None)
    (site / "pkg.pth").unlink()
    origin = {"url": scratch.project.as_uri(), "dir_info": {"editable": True}}
    scratch.write(site / "pkg-1.dist-info/direct_url.json", origin)
    assert batch(scratch, ["true"], verify, env=env)[0]["error"]["code"] == "setup_failed"


def test_a_move_by_case_alone(scratch):
    daemon, _ = start(scratch)
    run(daemon, "git mv a.txt A.txt")
    assert daemon.request("session_apply")["deleted"] == ["a.txt"]
    assert read(scratch, "A.txt") == LINES


@pytest.mark.parametrize("is_submodule", [True, False])
def test_a_nested_repository_is_copied_whole_and_can_become_a_file(scratch, is_submodule):
    scratch.write("lib/a", "a")
    if not is_submodule:  # git then takes it for a plain folder
        commit(scratch)
    scratch.write("lib/built.log", "built")
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "lib"]):
        scratch.git(*command, cwd=scratch.project / "lib")
    scratch.git("-c", "advice.addEmbeddedRepo=false", "add", "lib")
    daemon, _ = start(scratch)
    run(daemon, "rm -r lib; echo file > lib")
    paths = [each["path"] for each in daemon.request("diff")["files"]]
    assert sorted(paths) == ["lib", "lib/a", "lib/built.log"]
