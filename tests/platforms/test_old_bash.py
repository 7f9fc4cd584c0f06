"""macOS's bash 3.2 never runs what it would read otherwise than the policy did."""

import random
import shutil
import subprocess

import pytest

from lurus_server.policy.shell.lexer import parse
from lurus_server.policy.shell.old_bash import find_difference
from lurus_server.policy.shell.syntax import Unclear
from support.daemon import of_kind
from support.model_server import Call
from support.old_bash import OLD_BASH, behaviour, script
from support.scratch import events_of

needs_old_bash = pytest.mark.skipif(not OLD_BASH, reason="LURUS_TEST_OLD_BASH names no bash 3.2")
MESSAGE = "Don't lose work\n\n1) no `git reset --hard`"


def commit(message):
    return f"git commit -qam \"$(cat <<'EOF'\n{message}\nEOF\n)\""


def outputs(scratch, model, *commands):
    model.play(*(Call("Bash", {"command": each}) for each in commands), "done")
    finished = scratch.run("chat", "--trust", "--output-format=stream-json", "go")
    return [end["output"] for end in of_kind(events_of(finished), "tool_use_end")]


@pytest.fixture
def edited(scratch):
    scratch.write("a.txt", "old")
    scratch.git("add", ".")
    scratch.git("commit", "-qm", "First")
    return scratch.write("a.txt", "new")


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        (commit("1) no `git reset --hard`"), "git commit -F -"),
        (commit("Don't"), "git commit -F -"),
        ("make |& tail", "2>&1 |"),
        ("make &>>log", ">>file 2>&1"),
        ("x=$(case a in a) echo b;; esac)", "function"),
        ("x=$(ls;# it's )\n)", "comment"),
        ('echo "$(awk "{print 1,2}" f)"', "Assign"),
        ("echo {01..10}", "seq"),
        ("exec {fd}>log", "number"),
        ("echo `make |& tail`", "2>&1 |"),
    ],
)
def test_what_it_would_misread_has_a_remedy(command, remedy):
    assert remedy in find_difference(command).remedy


@pytest.mark.parametrize(
    "command",
    [
        commit("Fix the parser\n\nFixes #12, at last.\nCo-Authored-By: A <a@example.com>"),
        f"git commit -F - <<'EOF'\n{MESSAGE}\nEOF",
        "echo 'a |& b' \"&>>\" &>log # Don't",
        'cd "$(dirname "$(git rev-parse --git-dir)")" && echo "${A:-none}" {1..3} a/{b,c}',
        "echo \"$(awk '{print $1,$2}' f)\" $((1 + 2)); diff <(sort a) <(sort b)",
        "case $1 in a) echo b;; esac",
    ],
)
def test_usual_commands_pass(command):
    assert find_difference(command) is None


def test_the_model_is_told_and_its_second_try_commits(scratch, model, mac, edited):
    second = f"git commit -qa -F - <<'EOF'\n{MESSAGE}\nEOF"
    refused, _ = outputs(scratch, model, commit("1) no `git reset --hard`"), second)
    assert "Nothing was run" in refused and "git commit -F - <<'EOF'" in refused
    assert "bash 3.2" in model.requests[0].system
    assert scratch.git("log", "--format=%B").split("\n\nFirst")[0] == MESSAGE
    assert (edited.read_text(), scratch.git("status", "--short")) == ("new", "")


def test_a_recent_bash_is_used_and_refuses_nothing(scratch, model, mac, edited):
    mac.install_bash(brew := scratch.home / "brew")
    assert outputs(scratch, model, commit(MESSAGE), "echo $WHICH |& cat")[1] == f"{brew}\n"
    assert "bash 3.2" not in model.requests[0].system
    assert scratch.git("log", "-1", "--format=%B").strip() == MESSAGE


def test_a_bash_that_commands_can_replace_is_not_used(scratch, model, mac):
    mac.install_bash(scratch.project / ".venv/bin")
    plain, new = outputs(scratch, model, "echo [$WHICH]", "echo |& cat")
    assert plain == "[]\n" and "Nothing was run" in new


def test_sh_is_taken_for_the_old_bash_even_beside_a_recent_one(scratch, model, mac):
    mac.install_bash(scratch.home / "brew")
    [denied] = outputs(scratch, model, "sh -c 'touch a &>>log'")
    assert "bash 3.2 may misread" in denied and not (scratch.project / "a").exists()


@needs_old_bash
def test_the_old_bash_really_runs_a_part_of_a_commit_message(tmp_path):
    text = "echo \"$(cat <<'EOF'\n1) no `p reset`\nEOF\n)\""
    assert behaviour(OLD_BASH, text, tmp_path)[1] == b"<reset>"


@needs_old_bash
def test_what_passes_runs_as_in_a_recent_bash(tmp_path):
    recent = shutil.which("bash")
    if subprocess.run([recent, "-c", "((BASH_VERSINFO >= 4))"]).returncode:
        pytest.skip("the bash on PATH is old too")
    compared = 0
    for text in (script(random.Random(seed)) for seed in range(600)):
        try:
            parse(text)
        except Unclear:
            continue
        if not find_difference(text):
            assert behaviour(OLD_BASH, text, tmp_path) == behaviour(recent, text, tmp_path), text
            compared += 1
    assert compared > 250
