"""Commands with a terminal, and what may be typed to them."""

import json
import shutil
import sys

import pytest

from support.changes import bash
from support.daemon import of_kind
from support.interactive import MENU, allow_slow_programs
from support.model_server import Call
from support.processes import eventually

DOWN = "\x1b[B"


@pytest.fixture(autouse=True)
def _patience(scratch):
    allow_slow_programs(scratch)


def tty(command, **more):
    return bash(command, tty=True, **more)


def keys(text, until=None, **more):
    return Call("Job", {"id": 1, "input": text, "until": until, **more})


def until(pattern):
    return Call("Job", {"id": 1, "until": pattern})


def run(scratch, model, *calls, flags=(), approve="allow_once"):
    """Return the results of the calls, and the summaries of the approvals that they needed."""
    model.play(*calls, "Done.")
    events = scratch.daemon(*flags).prompt("Go.", approve=approve)
    asked = [each["summary"] for each in of_kind(events, "approval_request")]
    return model.requests[-1].tool_results, asked


def test_a_debugger_is_driven_with_one_approval(scratch, model):
    scratch.write("a.py", "x = 6 * 7\nprint('x is', x)\n")
    start = tty("python -m pdb a.py", run_in_background=True)
    steps = [until(r"\(Pdb\) "), keys("n\n", r"\(Pdb\) $"), keys("!print(x + 1)\n", "^43$")]
    results, asked = run(scratch, model, start, *steps, keys("q\n", wait=20_000))
    assert "-> x = 6 * 7\n(Pdb)" in results[1]
    assert results[2].startswith("(Pdb) n\n") and "x = 6" not in results[2]
    assert "\n43\n" in results[3] and results[4].endswith("[Ended.]")
    assert asked == ["Run python -m pdb a.py"]


def test_until_awaits_the_answer_and_not_the_line_that_was_typed(scratch, model):
    start = [tty("python -q", run_in_background=True), until(">>>")]
    slow = "import time; time.sleep(0.2); print('so' + '\\n' * {} + 'far')\n"
    steps = [keys(slow.format(1), ">>>"), keys(slow.format(99), ">>>"), keys("\n", ">>>")]
    results, _ = run(scratch, model, *start, *steps, keys(slow.format(1), "far"))
    assert all("\nfar\n" in results[n] for n in (2, 3, 5)) and "did not match" not in str(results)


def test_a_menu_shows_its_choice_and_takes_keys(scratch, model):
    scratch.write("menu.py", MENU)
    start = tty("python menu.py", run_in_background=True)
    results, _ = run(
        scratch,
        model,
        start,
        until("blue"),
        keys(DOWN, "blue"),
        keys(f"{DOWN}\n", wait=9000),
    )
    assert results[1].startswith("«red»\ngreen\nblue\n")
    assert results[2].startswith("red\n«green»\nblue\n")
    assert "You chose blue" in results[3]


def test_the_call_returns_at_a_question_or_with_all_that_scrolled_by(scratch, model):
    odd = "e\u0301\u200b\u0e19\u0e35\u0e48b\\e[>4;2m\\e[?u\\e[1;2;3Hc\\e[40;9H"
    calls = [
        tty("read -p 'Name? ' name </dev/tty; echo \"Hello, $name\"; exit 3"),
        keys("Ada\n", wait=9000),
        tty(f"seq 100; printf '{odd}\\n'"),  # an unfinished line would look like a question
        keys("late\n"),
    ]
    results, _ = run(scratch, model, *calls)
    assert results[0] == "Name?\n[Still running as job 1. Job types to it.]"
    assert results[1] == "Name? Ada\nHello, Ada\n[Exit code 3.]"
    assert results[2].split() == [*map(str, range(1, 101)), "e\u0301\u0e19\u0e35\u0e48b"]
    assert "has ended" in results[3]


def test_a_secret_is_masked_though_wrapped_or_highlighted(scratch, model):
    secret = "k9Qz7Xw2" * 5
    scratch.write(".env", f"TOKEN={secret}\n")
    wrapped, lit = "." * 100 + secret, f"{secret[:9]}\x1b[7m{secret[9:]}\x1b[m"
    scratch.write("log", f"{wrapped}\n" * 30 + lit)
    (_, result), _ = run(scratch, model, tty("cat log", run_in_background=True), until("never"))
    assert "k9Qz" not in result and "Xw2" not in result and result.count("...") == 30 * 33


def test_so_is_one_that_the_edge_or_a_pause_cuts_short(scratch, model):
    secret = "k9Qz7Xw2Lm4Np8Rs1Tv5Yb3Cd6Fg0Hj"
    scratch.write(".env", f"TOKEN={secret}\n")
    scratch.write("log", f"{'-' * 99}{secret[:20]}>\n" * 50 + f"Token: {secret[:20]}")
    start = tty("cat log -", run_in_background=True)
    (_, result), _ = run(scratch, model, start, until(r"Token: \S"))
    assert "k9Qz" not in result and result.count("-[masked secret]>\n") == 50


def test_a_silent_program_gives_the_turn_back(scratch, model):
    del scratch.env["LURUS_TEST_LIMITS"]
    assert run(scratch, model, tty("cat"))[0] == ["[Still running as job 1. Job types to it.]"]


def test_ctrl_c_interrupts(scratch, model):
    results, _ = run(scratch, model, tty("printf ready; sleep 60"), keys("\x03", wait=9000))
    assert "signal 2" in results[1] or "code 130" in results[1]


@pytest.mark.parametrize(
    "shell", ["bash --norc -uo pipefail", f"{sys.executable} -c 'import pty; pty.spawn(\"sh\")'"]
)
def test_a_shell_is_no_way_round_rules_approvals_or_hooks(scratch, model, shell):
    if "pty" in shell and sys.platform != "linux":
        pytest.skip("only Linux shows what a program has started")
    guard = {"type": "command", "command": "! grep -q guarded || exit 2"}
    scratch.settings(
        permissions={"deny": ["Bash(touch denied)"]},
        hooks={"PreToolUse": [{"matcher": "Bash", "hooks": [guard]}]},
    )
    scratch.write("sub/.env", "A=1")
    typed = [
        "name=denied\n",
        "touch $name\n",
        "touch guarded\n",
        "touch den",
        "touch dx\x7fenied\n",
        "cat <<EOF\n",  # in whose text the next input's quotes would not count
        "print(1)\n",
        "PS1='$(touch denied)'\n",
        "PROMPT_COMMAND='touch denied'\n",
    ]
    later = [keys("cd sub\n"), keys("cat .env\n"), keys("touch fine; echo o''k\n", r"\bok\b")]
    start = [tty(shell, run_in_background=True), until("[$#] $")]
    results, asked = run(scratch, model, *start, *map(keys, typed), *later)
    assert "forbids this" in results[3] and "A hook blocked it" in results[4]
    assert all("Nothing was typed" in each for each in results[5:11])
    assert asked[-2:] == [
        "Run in job 1's shell: cat .env", "Run in job 1's shell: touch fine; echo o''k",
    ]  # fmt: skip
    assert sorted(
        each.name for each in scratch.project.rglob("[dgf]*") if ".git" not in each.parts
    ) == ["fine"]


def test_a_shell_that_starts_later_is_judged_from_the_start(scratch, model):
    scratch.settings(permissions={"allow": ["Bash"]})
    start = tty("sleep 60; sh", run_in_background=True)
    _, asked = run(scratch, model, start, keys("rm -rf ~\n"), approve="deny")
    assert asked == ["Run in job 1's shell: rm -rf ~"]


@pytest.mark.skipif(not shutil.which("tmux"), reason="it needs tmux")
def test_a_shell_behind_tmux_is_judged_though_it_is_another_job_s(scratch, model):
    # With two words, tmux does not go through the user's login shell, which may be nologin.
    start = [bash("cd $TMPDIR; tmux -S s new -d bash -i"), tty("cd $TMPDIR; tmux -S s attach")]
    number = 2 if sys.platform == "linux" else 1
    _, asked = run(scratch, model, *start, keys("touch a\n", id=number))
    assert asked[-1] == f"Run in job {number}'s shell: touch a"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows what a program has started")
def test_typing_stops_once_a_line_has_started_a_shell(scratch, model):
    scratch.write("a.py", "import os\ninput('Go? ')\nos.execvp('sh', ['sh'])")
    scratch.lengthen("environment.shell.terminal", _KEY_SECONDS=0.5, _SECONDS_TO_TAKE_INPUT=30)
    start = [tty("python a.py", run_in_background=True), until("Go")]
    results, _ = run(scratch, model, *start, keys("\n" * 30 + "touch a\n"))
    assert "A shell has just started" in results[2] and "touch a\\n' was not typed" in results[2]
    assert not (scratch.project / "a").exists()


def test_rules_and_hooks_see_what_is_typed_to_any_program(scratch, model):
    log = scratch.folder / "log"
    hook = {"matcher": "Job", "hooks": [{"type": "command", "command": f"cat > {log}"}]}
    scratch.settings(permissions={"deny": ["Bash(git push *)"]}, hooks={"PreToolUse": [hook]})
    results, _ = run(scratch, model, tty("printf :; cat"), keys(":!git push origin\n"))
    assert "forbids this" in results[1]
    assert json.loads(log.read_text())["tool_input"]["input"] == ":!git push origin\n"


def test_a_terminal_needs_its_own_approval_and_agent_mode(scratch, model):
    scratch.settings(permissions={"allow": ["Bash(cat *)"]})
    assert run(scratch, model, tty("cat a"), approve="deny")[1] == ["Run cat a"]
    results, _ = run(scratch, model, tty("cat a"), flags=("--mode", "ask"))
    assert "Nothing can be typed" in results[0]


def test_no_question_comes_twice(scratch, model):
    calls = [tty("sh"), tty("sh"), keys("git config core.hooksPath a; echo o''k\n", r"\bok\b")]
    _, asked = run(scratch, model, *calls, keys("exit\n", wait=9000), approve="allow_session")
    assert asked == ["Run sh", "Run in job 1's shell: git config core.hooksPath a; echo o''k"]
    assert scratch.git("config", "core.hooksPath") == "a\n"


def test_typing_through_tmux_is_refused_with_the_way_that_works(scratch, model):
    results, _ = run(scratch, model, bash("tmux -S s send-keys y Enter"), approve="deny")
    assert results[0].startswith("Denied") and "start it with Bash's `tty`" in results[0]


def test_only_the_user_types_outside_the_sandbox(scratch, model):
    command = "read -sp 'Password: ' word; echo \"${#word} letters\"; read -p Next?"
    model.play(tty(command, unsandboxed=True), keys("guess\n"), "Done.", until("letters"), "Done.")
    daemon = scratch.daemon()
    if daemon.next("system/init")["sandbox"] == "none":
        pytest.skip("there is no sandbox to leave")
    daemon.prompt("Go.", approve="allow_once")
    assert "only the user can type" in model.requests[-1].tool_results[-1]
    assert daemon.request("job_list")["jobs"][0]["tty"] is True
    assert daemon.request("job_input", job=1, text="")["screen"] == "Password:\n"
    answered = daemon.request("job_input", job=1, text="hunter2\n")
    assert answered["screen"] == "Password: 7 letters\nNext?\n"
    daemon.prompt("Go on.")
    assert "7 letters" in model.requests[-1].tool_results[-1]
    assert "hunter2" not in str(model.requests[-1].body)
    daemon.request("job_stop", job=1)
    assert daemon.request("job_input", job=1, text="a")["code"] == "not_running"
    assert daemon.request("job_input", job=2, text="a")["code"] == "not_found"


def test_a_raw_screen_has_colours_and_the_cursor_but_no_secret(scratch, model):
    scratch.write(".env", "TOKEN=tok-0123456789abcdefghij\n")
    menu = r"printf '\033[1;31mred\033[m\n%0130d\n\033[38;5;21mb\033[m\033[2D' 7"
    command = f"{menu}; read; . ./.env; echo $TOKEN; echo shown; cat"
    model.play(tty(command, run_in_background=True), "Done.")
    model.play(until("shown"), "Done.")
    daemon = scratch.daemon()
    daemon.prompt("Go.", approve="allow_once")

    def screen(text):
        return daemon.request("job_input", job=1, text=text, raw=True)["screen"]

    rows = ["\x1b[1;31mred\x1b[m", f"{7:0130}", "\x1b7\x1b[38;2;0;0;255mb\x1b[m\x1b8"]
    assert eventually(lambda: screen("") == "\r\n".join(rows))
    screen("\n")
    daemon.prompt("Go on.")
    assert screen("").endswith("\r\n[masked secret]\r\nshown")


def test_input_that_cannot_arrive_whole_is_refused(scratch, model):
    calls = [tty("printf :; cat"), keys("x" * 1001), keys("x\n" * 40_000)]
    calls += [bash("sleep 60", run_in_background=True), Call("Job", {"id": 2, "input": "a"})]
    results, _ = run(scratch, model, *calls)
    assert "1,000 bytes" in results[1] and "65,536 bytes" in results[2]
    assert "has no terminal" in results[4]
