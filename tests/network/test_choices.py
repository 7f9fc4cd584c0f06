"""`--sandbox`, and a machine on which none works."""

import struct
import subprocess
import sys

import pytest

from support.daemon import of_kind
from support.model_server import Call
from support.scratch import LURUS, events_of

# Runs a program as a container does that refuses one system call.
WITHOUT_CALL = """
import ctypes, os, struct, sys
code = ctypes.create_string_buffer(bytes.fromhex(sys.argv[1]))
libc, n = ctypes.CDLL(None), ctypes.c_long
libc.prctl(38, n(1), n(0), n(0), n(0))
assert not libc.prctl(22, n(2), struct.pack("HP", 4, ctypes.addressof(code)), n(0), n(0))
os.execv(sys.argv[2], sys.argv[2:])
"""


def run_without(call, scratch, *arguments):
    if sys.platform != "linux":
        pytest.skip("about Linux")
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, call), (6, 0, 0, 0x50000 | 38), (6, 0, 0, 0x7FFF0000)]
    code = b"".join(struct.pack("HBBI", *step) for step in steps).hex()
    argv = [sys.executable, "-c", WITHOUT_CALL, code, LURUS, "chat", "--trust", *arguments, "go"]
    return subprocess.run(
        argv, cwd=scratch.project, env=scratch.env, input="", capture_output=True, text=True
    )


@pytest.mark.parametrize(("flags", "notices"), [([], 1), (["--sandbox", "off"], 0)])
def test_without_landlock_there_is_one_notice(scratch, model, flags, notices):
    model.play(*[Call("Bash", {"command": "touch a"})] * 2, "Done.")
    finished = run_without(444, scratch, *flags)
    assert (finished.stdout, finished.stderr.count("No sandbox works")) == ("Done.\n", notices)


def test_no_command_runs_where_the_network_cannot_be_closed(scratch, model, sandbox):
    from lurus_server.sandbox.sockets import _CALLS

    for flags, runs in (([], False), (["--allow-host", "*"], True)):
        model.play(Call("Bash", {"command": "touch ran"}), "Done.")
        events = events_of(run_without(_CALLS.seccomp, scratch, "-o", "json", *flags))
        assert (scratch.project / "ran").exists() == runs
        assert ("--allow-host '*'" in of_kind(events, "tool_use_end")[0]["output"]) != runs


@pytest.mark.parametrize("choice", ["off", "external"])
def test_a_disposable_machine_is_open_but_the_project_is_still_guarded(user, scratch, far, choice):
    far.pages["/install.sh"] = b"true"
    scratch.write(scratch.home / "notes.txt", "notes")
    scratch.write(".env", "TOKEN=4f9a1c77e2b0d3")
    scratch.write(scratch.folder / "bin/sudo", '#!/bin/sh\nexec "$@"').chmod(0o755)
    opened = [
        "cat ~/notes.txt",
        "mkdir ~/bin && echo tool >~/bin/tool",
        Call("Write", {"file_path": "~/tool.conf", "content": "x"}),
        "sudo true",
        "curl -s http://one.test/install.sh | sh",
        "git config --global core.abbrev 12",
    ]
    guarded = ["cat .env", "git push --force", "echo {} >.mcp.json"]
    user.unattended(*opened, *guarded, flags=["--sandbox", choice])
    statuses = [end["status"] for end in of_kind(user.events, "tool_use_end")]
    expected = "success" if choice == "external" else "denied"
    assert statuses == [expected] * len(opened) + ["denied"] * len(guarded)
    assert user.events[0]["sandbox"] == "none"


def test_the_flag_outranks_the_variable_which_must_be_right(scratch, model, sandbox):
    model.play("Done.")
    flags = ("chat", "--trust", "--require-sandbox")
    assert scratch.run(*flags, "--sandbox=auto", "go", env={"LURUS_SANDBOX": "off"}).returncode == 0
    wrong = scratch.run(*flags, "go", env={"LURUS_SANDBOX": "of"})
    assert wrong.returncode == 1 and "auto, off or external" in wrong.stderr
