"""What lurus asks of a Mac's sandbox. The last tests run only on a real one."""

import base64
import hashlib
import os
from pathlib import Path

import pytest

from support.daemon import of_kind
from support.model_server import Call
from support.platforms import IS_MAC
from support.scratch import API_KEY, events_of

on_a_mac = pytest.mark.skipif(not IS_MAC, reason="it needs a real Mac")


def run(scratch, model, command, *flags, env=None):
    model.play(Call("Bash", {"command": command}), "done")
    arguments = ("chat", "--trust", "--output-format=stream-json", *flags, "go")
    [end] = of_kind(events_of(scratch.run(*arguments, env=env)), "tool_use_end")
    return end["output"].rstrip("\n")


@pytest.mark.parametrize("mode", ["agent", "ask"])
def test_the_profile_of_each_mode(scratch, model, mac, mode):
    temp = run(scratch, model, "python -c 'print(input())' <<<$TMPDIR", f"--mode={mode}")
    xcrun_db = "/private/var/folders/ab/cdef/T/xcrun_db"
    always = [
        ("file-write-create", f"{temp}/a"),
        ("network-bind", f"{temp}/a.sock"),
        ("file-write-data", "/private/var/tmp"),
        ("file-write-create", "/private/var/tmp/sh-thd-1790000000"),
        ("sysctl-read", "hw.ncpu"),
        ("sysctl-read", "kern.osrelease"),
        ("process-info-pidinfo", "same-sandbox"),
    ]
    for_agents = [
        ("file-write-create", scratch.project / "a"),
        ("file-write-create", mac.user_temp / "tmp.a1b2c3"),
        ("mach-lookup", "com.apple.SecurityServer"),
        ("ipc-sysv-shm", ""),
    ]
    never = [
        ("file-write-create", scratch.home / "a"),
        ("file-write-create", "/private/var/tmp/other"),
        ("file-read-data", scratch.home / "Library/Keychains/login.keychain-db"),
        ("file-read-data", scratch.state / "credentials.json"),
        ("network-outbound", mac.user_temp / "vscode-ipc.sock"),
        ("file-write-data", xcrun_db),
        ("sysctl-read", "kern.procargs2.501"),
        ("process-info-pidinfo", "others"),
    ]
    profile = mac.profile()
    allowed = [each for each in (*always, *for_agents, *never) if profile.allows(*each)]
    assert allowed == (always + for_agents if mode == "agent" else always)


def test_an_open_folder_opens_neither_ssh_agent_nor_the_list_of_xcodes_programs(
    scratch, model, mac
):
    run(scratch, model, "touch a")
    profile = mac.profile()
    profile.rules.insert(1, ["allow", "file-write*", "network*", ["subpath", "/private"]])
    assert profile.allows("network-outbound", "/private/tmp/.s.PGSQL.5432")
    assert not profile.allows("network-outbound", "/private/tmp/com.apple.launchd.a1/Listeners")
    assert not profile.allows("file-write-data", "/private/var/folders/ab/cdef/T/xcrun_db")


def test_the_users_temporary_folder_stays_closed_if_the_project_lies_in_it(scratch, model, mac):
    scratch.project = scratch.project.rename(mac.user_temp / "project")
    run(scratch, model, "touch a")
    assert mac.profile().allows("file-write-create", scratch.project / "a")
    assert not mac.profile().allows("file-write-create", mac.user_temp / "a")


def test_tmpdir_leaves_room_for_a_socket_and_survives_a_resume(scratch, model, mac):
    temp = Path(run(scratch, model, "echo kept >$TMPDIR/a; echo $TMPDIR"))
    assert len(f"/private{temp}") <= 35
    assert run(scratch, model, "cat $TMPDIR/a; rm $TMPDIR/a", "--continue") == "kept"
    assert not temp.exists()
    assert Path(run(scratch, model, "echo $TMPDIR", "--no-save")).parent == temp.parent


def test_a_tmpdir_of_the_users_own_choice_is_kept(scratch, model, mac):
    own = scratch.folder / "tmp"
    assert Path(run(scratch, model, "echo $TMPDIR", env={"TMPDIR": str(own)})).parent == own


def test_tools_are_led_to_their_folders_and_java_to_ipv4(scratch, model, mac):
    caches = scratch.home / "Library/Caches"
    mark = base64.urlsafe_b64encode(hashlib.sha256(bytes(scratch.project)).digest())[:8].decode()
    environment = caches / f"pypoetry/virtualenvs/project-{mark}-py3.12"
    for folder in (environment, caches / "ms-playwright"):
        folder.mkdir(parents=True)
    names = ["POETRY_VIRTUALENVS_PATH", "PLAYWRIGHT_BROWSERS_PATH", "JAVA_TOOL_OPTIONS", "xcrun_db"]
    command = "printf '%s\\n' " + " ".join(f'"${name}"' for name in names)
    env = {"JAVA_TOOL_OPTIONS": "-Xmx1g", "LURUS_HOME": None}
    *values, xcrun_db = run(scratch, model, command, env=env).split("\n")
    java = "-Djava.net.preferIPv4Stack=true -Xmx1g"
    assert values == [str(environment.parent), str(caches / "ms-playwright"), java]
    assert Path(xcrun_db).is_relative_to(caches / "lurus")
    assert all(mac.profile().allows("file-write-create", each) for each in (environment, xcrun_db))
    assert (scratch.home / "Library/Application Support/lurus/sessions").is_dir()


@pytest.mark.parametrize("read_only", [False, True])
async def test_here_documents_and_git_work_in_each_mode(sandbox, session, read_only):
    session.read_only = read_only
    assert await session.ok("cat <<EOF\na\nEOF\n/bin/sh -c 'cat <<EOF\nb\nEOF'") == "a\nb\n"
    assert await session.ok("PATH=/usr/bin:$PATH git branch --show-current") == "main\n"


@on_a_mac
def test_mktemp_works(sandbox, scratch, model):
    folder = run(scratch, model, "/usr/bin/mktemp -d", env={"TMPDIR": os.confstr(65537)})
    os.rmdir(folder)


@on_a_mac
def test_a_command_cannot_read_the_daemons_environment(sandbox, scratch, model):
    scratch.write(
        "look.py", "import psutil, sys; print(psutil.Process(int(sys.argv[1])).environ())"
    )
    output = run(scratch, model, "python look.py $PPID")
    assert "AccessDenied" in output and "LURUS_API_KEY" not in output and API_KEY not in output
