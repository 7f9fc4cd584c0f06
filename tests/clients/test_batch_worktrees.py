"""Prompts that write side by side: worktrees, patches, --setup and --apply."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from support.model_server import Call, Reply
from support.processes import all_gone, eventually
from support.scratch import LURUS
from support.trees import tree

LINES = "".join(f"line {number}\n" for number in range(1, 10))


@pytest.fixture(autouse=True)
def checkout(scratch, model):
    """Each prompt is a command. The model runs it, and answers with what it printed."""

    def script(request):
        if request.tool_results:
            return request.tool_results[-1] or "done"
        return Call("Bash", {"command": request.user_texts[-1]})

    model.script = script
    scratch.write("a.txt", LINES)
    scratch.write(".gitignore", "*.log\ndeps/\n")
    scratch.git("add", "-A")
    scratch.git("commit", "-qm", "first")


def arguments(scratch, commands, flags):
    file = scratch.write(scratch.folder / "prompts.txt", "\n---\n".join(commands))
    return ["batch", str(file), "--trust", "--jobs=2", "--continue-on-error", *flags]


def batch(scratch, commands, *flags, **options):
    finished = scratch.run(*arguments(scratch, commands, flags), "-o", "json", **options)
    report = json.loads(finished.stdout)
    assert report["error"] is None
    assert leftovers(scratch) == []
    assert finished.returncode == bool(report["failed"])
    return report["results"]


def leftovers(scratch):
    return list(scratch.state.glob("sessions/*/*.worktree/files/*/[!.]*"))


def files(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


def work(scratch):
    return {name: data for name, data in files(scratch.project).items() if ".git/" not in name}


def patched(result):
    rows = [row for row in result["patch"].splitlines() if row.startswith("diff --git ")]
    return [row.rpartition(" b/")[2] for row in rows]


def test_a_worktree_starts_from_the_present_work_and_leaves_it_alone(scratch):
    scratch.write("a.txt", "stashed\n")
    scratch.git("stash", "-q")
    scratch.write("sub/staged", "staged\n")
    scratch.git("add", "sub")
    scratch.write("a.txt", "changed\n")
    scratch.write("sub/untracked", "new\n")
    status = scratch.git("status", "--short", "--branch", cwd=scratch.project / "sub")
    scratch.write("ignored.log", "")
    before = files(scratch.project)
    look = "git status --short --branch; cat ../a.txt untracked; ls ..; git log --format=%s"
    meddle = (
        "cd .. && git branch other && git stash -u -q && git stash apply -q && git commit -qam x"
    )
    looked, meddled = batch(scratch, [look, meddle], cwd=scratch.project / "sub")
    assert looked["response"].strip() == f"{status}changed\nnew\na.txt\nsub\nfirst"
    assert (looked["patch"], meddled["patch"], meddled["deniedActions"]) == ("", "", [])
    assert files(scratch.project) == before


def test_a_patch_holds_all_that_the_prompt_did_and_nothing_of_setup(scratch):
    scratch.write(".gitattributes", "* text eol=crlf\n")
    scratch.write("latin.txt", b"caf\xe9\r\nb\r\n")
    scratch.write("gone", "x\n")
    command = (
        r"printf '\0\1' > 'é b.bin'; echo c >> latin.txt; rm gone; chmod +x a.txt; "
        "ln -s a.txt link; cp deps/lib committed; echo k > kept.log; echo j > junk.log; "
        "git add -f committed kept.log; git commit -qm x; git init -q nested; echo n > nested/n; "
        "echo '*.log' > .gitignore"
    )
    setup = 'mkdir deps; echo lib > deps/lib; echo "$LURUS_API_KEY" > made; test "$(cat made)" = ""'
    before = work(scratch)
    (result,) = batch(scratch, [command], f"--setup={setup}", "--apply")
    assert (result["patchStatus"], result["patchFile"]) == ("applied", None)
    del before["gone"]
    assert work(scratch) == before | {
        "é b.bin": b"\0\1", "latin.txt": b"caf\xe9\r\nb\r\nc\n", "link": LINES.encode(),
        "committed": b"lib\n", "kept.log": b"k\n", "nested/n": b"n\n", ".gitignore": b"*.log\n",
    }  # fmt: skip
    assert (scratch.project / "link").is_symlink()
    assert (scratch.project / "a.txt").stat().st_mode & 0o100
    assert scratch.git("diff", "--cached") == ""


def test_an_ignored_file_that_the_model_wrote_is_in_the_patch(scratch, model):
    model.play(Call("Write", {"file_path": "wanted.log", "content": "x\n"}))
    assert patched(batch(scratch, ["write"])[0]) == ["wanted.log"]


def test_patches_merge_in_order_and_a_conflict_is_kept_whole(scratch):
    def change(number, word):
        return f"sed 's/line {number}/{word}/' a.txt > new; mv new a.txt; touch {word}"

    commands = [change(1, "one"), change(1, "clash"), change(3, "three")]
    flags = ("--apply", f"--state={scratch.folder / 'state'}")
    for _ in range(2):
        results = batch(scratch, commands, *flags)
        assert [each["patchStatus"] for each in results] == ["applied", "conflict", "applied"]
        assert sorted(work(scratch)) == [".gitignore", "a.txt", "one", "three"]
        merged = LINES.replace("line 1", "one").replace("line 3", "three")
        assert work(scratch)["a.txt"].decode() == merged
        assert results[1]["error"]["code"] == "patch_conflict"
        assert "a.txt" in results[1]["error"]["message"]
        assert Path(results[1]["patchFile"]).read_text() == results[1]["patch"]
    scratch.write("a.txt", LINES)
    assert batch(scratch, commands, *flags)[1]["patchStatus"] == "applied"
    assert work(scratch)["a.txt"].decode() == LINES.replace("line 1", "clash")


def test_a_patch_outlasts_the_run_and_is_applied_once(scratch, model):
    scratch.write("same", "x\n" * 9)  # the patch would fit here again and again
    state = scratch.folder / "state"
    command, flag = ["echo x >> same"], f"--state={state}"
    finished = scratch.run(*arguments(scratch, command, [flag]))
    (file,) = (scratch.project / ".git/lurus-patches").iterdir()
    assert file.read_text() in finished.stdout
    assert f"apply {file}" in finished.stderr
    shutil.rmtree(file.parent)
    elsewhere = scratch.folder / "elsewhere"
    state.write_text(state.read_text().replace(str(file), str(elsewhere)))
    assert batch(scratch, command, flag)[0]["patchFile"] == str(file)
    assert (file.exists(), elsewhere.exists()) == (True, False)
    for killed in (False, True, False):
        if killed:  # between the patch and its record
            state.write_text("".join(state.read_text().splitlines(keepends=True)[:-1]))
        assert batch(scratch, command, flag, "--apply")[0]["patchStatus"] == "applied"
        assert work(scratch)["same"] == b"x\n" * 10
    assert (len(model.requests), file.parent.exists()) == (2, False)


def test_what_failed_is_not_applied(scratch, model):
    (result,) = batch(scratch, ["touch half"], "--apply", "--max-turns=1")
    assert (result["patchStatus"], patched(result)) == ("unapplied", ["half"])
    assert "half" not in work(scratch)
    (result,) = batch(scratch, ["a"], "--setup=echo no compiler; exit 3")
    assert result["error"]["message"] == "The --setup command exited with 3. no compiler"
    assert len(model.requests) == 1


def test_our_git_runs_no_program_that_a_repository_names(scratch):
    marker = scratch.folder / "ran"
    program = scratch.write(scratch.folder / "program", f"#!/bin/sh\ntouch {marker}\ncat\n")
    program.chmod(0o755)
    scratch.write(".gitattributes", "* filter=x diff=x merge=x\n")
    for key in ("core.fsmonitor", "filter.x.clean", "filter.x.smudge", "diff.x.textconv"):
        scratch.git("config", key, str(program))
    for hook in ("post-checkout", "post-index-change", "reference-transaction"):
        shutil.copy(program, scratch.project / ".git/hooks" / hook)
    # Through --setup, which no sandbox holds back, the worktree gets a nested copy of all that.
    setup = '--setup=cp -R "$LURUS_PROJECT_DIR" nested'
    (result,) = batch(scratch, ["echo more | tee -a a.txt nested/a.txt"], setup)
    assert patched(result) == ["a.txt", "nested/a.txt"]
    (result,) = batch(scratch, ["echo more >> a.txt"], "--apply")
    assert (result["patchStatus"], marker.exists()) == ("applied", False)
    scratch.git("status")
    assert marker.exists()


def test_a_submodule_and_a_checkout_without_commits(scratch):
    outer = scratch.folder / "outer"
    scratch.git("init", "-q", str(outer))
    allowed = ("-c", "protocol.file.allow=always")
    scratch.git(*allowed, "submodule", "add", "-q", str(scratch.project), "lib", cwd=outer)
    batch(scratch, ["echo more >> lib/a.txt"], "--apply", cwd=outer)
    (result,) = batch(scratch, ["git status -s; echo most >> a.txt"], "--apply", cwd=outer / "lib")
    assert result["response"].strip() == "M a.txt"
    assert (outer / "lib/a.txt").read_text() == f"{LINES}more\nmost\n"


def test_a_linked_worktree_of_a_shallow_clone(scratch):
    scratch.git("commit", "-q", "--allow-empty", "-m", "second")
    clone, linked = scratch.folder / "clone", scratch.folder / "linked é"
    scratch.git("clone", "-q", "--depth=1", scratch.project.as_uri(), str(clone))
    scratch.git("worktree", "add", "-q", "--detach", str(linked), cwd=clone)
    command = "git log --format=%s; git status -s; mkdir d; echo n > d/n; chmod 500 d/n d"
    (result,) = batch(scratch, [command], "--apply", cwd=linked)
    assert (result["response"].strip(), (linked / "d/n").read_text()) == ("second", "n\n")


def test_keys_that_lie_in_the_checkout_stay_out_of_worktrees(scratch):
    scratch.write("state/credentials.json", {"version": 1})
    scratch.write("user/.ssh/id_rsa", "key")
    env = {"LURUS_HOME": str(scratch.project / "state"), "HOME": str(scratch.project / "user")}
    assert batch(scratch, ["ls"], env=env)[0]["response"].strip() == "a.txt"


def test_outside_git_only_reading_runs_side_by_side(scratch):
    shutil.rmtree(scratch.project / ".git")
    finished = scratch.run(*arguments(scratch, ["ls"], []))
    assert (finished.returncode, "git checkout" in finished.stderr) == (1, True)
    scratch.settings(mode="ask")
    assert batch(scratch, ["ls"])[0]["patch"] is None


def test_the_checkouts_trust_serves_its_worktrees_and_guards_setup(scratch, model):
    scratch.write("AGENTS.md", "Mind the gap.")
    marker = scratch.folder / "ran"
    untrusted = [
        a for a in arguments(scratch, ["ls"], [f"--setup=touch {marker}"]) if a != "--trust"
    ]
    assert ("[not_trusted]" in scratch.run(*untrusted).stderr, marker.exists()) == (True, False)
    scratch.run("trust", "--yes")
    assert scratch.run(*untrusted).returncode == 0
    assert "Mind the gap." in model.requests[0].system


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("in_setup", [False, True])
def test_nothing_runs_on_or_is_applied_however_it_ends(scratch, model, number, in_setup):
    marker = scratch.folder / "setting-up"
    locked = "mkdir -p ro/in && touch half && chmod 500 ro"
    model.play(Call("Bash", {"command": locked}), Reply(ending="stall"))
    flags = ["-o", "json", "--apply", *[f"--setup=touch {marker}; sleep 600"] * in_setup]
    command = [LURUS, *arguments(scratch, ["a"], flags)]
    with subprocess.Popen(command, cwd=scratch.project, env=scratch.env, stdout=-1) as process:
        assert eventually(marker.exists) if in_setup else model.wait_for(2)
        children = psutil.Process(process.pid).children(recursive=True)
        assert leftovers(scratch)
        process.send_signal(number)
        printed = process.communicate()[0]
    assert all_gone(children)
    assert "half" not in work(scratch)
    if number == signal.SIGINT:
        assert leftovers(scratch) == []
        (result,) = json.loads(printed)["results"]
        assert result["error"]["code"] == "interrupted"
        assert in_setup or patched(result) == ["half"]


def test_an_apply_that_cannot_finish_leaves_the_checkout_as_it_was(scratch):
    scratch.write("gen/tracked", "x\n")
    scratch.write("gen/mine.log", "ignored\n")
    scratch.write("main.py", "uncommitted\n")
    before, command = tree(scratch.project), "mv gen lib && ln -s lib gen; echo more >> main.py"
    (result,) = batch(scratch, [command], "--apply")
    assert (result["patchStatus"], tree(scratch.project)) == ("conflict", before)
    assert "gen: It is a folder that holds other files" in result["error"]["message"]
    os.unlink(scratch.project / "gen/mine.log")
    assert batch(scratch, [command], "--apply")[0]["patchStatus"] == "applied"
    assert os.readlink(scratch.project / "gen") == "lib"


def test_no_patch_is_applied_through_a_folder_that_became_a_link(scratch):
    scratch.write("sub/a", "x\n")
    command, state = ["echo y > sub/new; echo y >> a.txt"], f"--state={scratch.folder / 'state'}"
    batch(scratch, command, state)
    (scratch.project / "sub").rename(scratch.folder / "outside")
    (scratch.project / "sub").symlink_to(scratch.folder / "outside")
    assert batch(scratch, command, state, "--apply")[0]["patchStatus"] == "conflict"
    assert (os.listdir(scratch.folder / "outside"), work(scratch)["a.txt"]) == (
        ["a"],
        LINES.encode(),
    )


def test_shards_that_apply_at_once_lose_nothing(scratch):
    scratch.write("long", "".join(f"line {number}\n" for number in range(60)))
    commands = [f"sed -i 's/^line {10 * n}$/patch {n}/' long" for n in range(6)]
    command = [LURUS, *arguments(scratch, commands, ["--apply"])]
    options = {"cwd": scratch.project, "env": scratch.env, "stdout": subprocess.DEVNULL}
    shards = [subprocess.Popen([*command, f"--shard={n}/3"], **options) for n in (1, 2, 3)]
    assert [shard.wait() for shard in shards] == [0, 0, 0]
    assert work(scratch)["long"].count(b"patch") == 6


def test_an_edit_of_what_setup_made_and_git_ignores_is_not_in_the_patch(scratch, model):
    edit = Call("Edit", {"file_path": "deps/lib", "old_string": "x", "new_string": "y"})
    model.play(Call("Read", {"file_path": "deps/lib"}), edit)
    assert batch(scratch, ["edit"], "--setup=mkdir deps; echo x > deps/lib")[0]["patch"] == ""


def test_programs_that_a_command_left_in_an_activated_virtualenv_never_run(scratch):
    marker = scratch.folder / "ran"
    env = {"PATH": f"{scratch.project}/.venv/bin:{scratch.env['PATH']}"}
    plant = (
        f"mkdir -p .venv/bin; cd .venv/bin; printf '#!/bin/sh\\n: > {marker}' > x; chmod +x x; "
        "for name in git rm bash; do cp x $name; done"
    )
    assert scratch.run("chat", "--trust", plant, env=env).returncode == 0
    assert (scratch.project / ".venv/bin/git").exists()
    results = batch(scratch, ["echo 1 > one", "echo 2 > two"], "--apply", "--setup=:", env=env)
    assert ([each["patchStatus"] for each in results], marker.exists()) == (["applied"] * 2, False)
