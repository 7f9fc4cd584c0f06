"""The settings that git gets in a command."""

from support.daemon import of_kind
from support.interactive import allow_slow_programs
from support.model_server import Call

SHOW = "git config safe.bareRepository || echo unset"


def outputs(daemon, model, *commands):
    model.play(*(Call("Bash", {"command": each}) for each in commands), "Done.")
    events = daemon.prompt("Go.", approve="allow_once")
    return [end["output"].strip() for end in of_kind(events, "tool_use_end")]


def test_only_a_command_that_runs_git_is_kept_from_bare_repositories(scratch, model):
    scratch.write("test_digits.sh", SHOW)
    scratch.write("git/test.sh", SHOW)
    spared = ["sh test_digits.sh", "sh git/test.sh", "sh test_digits.sh -k git # git"]
    held = [SHOW, f"timeout 9 sh -c '{SHOW}'", SHOW.replace("git", "g'i't")]
    held.append(SHOW.replace("git", '"$(command -v git)"'))
    held.append("echo config safe.bareRepository | xargs git")
    held.append("find . -maxdepth 0 -exec git config safe.bareRepository ';'")
    assert outputs(scratch.daemon(), model, *spared, *held) == ["unset"] * 3 + ["explicit"] * 6


def test_so_is_a_shell_in_a_terminal(scratch, model):
    allow_slow_programs(scratch)
    typed = Call("Job", {"id": 1, "input": f"{SHOW}\n", "until": "^explicit|^unset"})
    model.play(Call("Bash", {"command": "sh", "tty": True}), typed, "Done.")
    scratch.daemon().prompt("Go.", approve="allow_once")
    assert "\nexplicit" in model.requests[-1].tool_results[-1]


def test_passed_git_settings_do_not_displace_ours(scratch, model):
    env = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "a.b", "GIT_CONFIG_VALUE_0": "c"}
    daemon = scratch.daemon(*(f"--pass-env={name}" for name in env), env=env)
    assert outputs(daemon, model, "git config a.b; git config core.fsmonitor") == ["c\nfalse"]
