"""The hosts that people have. On each, commands run, and what stays open is exactly what is told.

`support/other_host.py` and `support/old_kernel` make this machine look like an older one. They can
only take means away, so a host that needs more than this kernel has is skipped.
"""

import contextlib
import os
import platform
import shlex
import shutil
import socket
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from support import scratch as scratch_module
from support.daemon import of_kind
from support.far_host import ADDRESS, far, without_managers  # noqa: F401
from support.model_server import Call
from support.scratch import events_of, python_path

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="simulated on x86-64 Linux"
)
SUPPORT = Path(scratch_module.__file__).parent
NEWEST_ABI = 11


class Host(NamedTuple):
    abi: int | None = None  # None for this kernel's own
    traits: tuple[str, ...] = ()
    gaps: str | None = None  # None for those of its ABI
    reads_memory: bool = True


def gaps_of(abi):
    return ["unix_socket_check"] * (abi < 9) + ["signals"] * (abi < 6)


HOSTS = {
    "this": Host(),
    **{f"abi-{abi}": Host(abi) for abi in range(1, NEWEST_ABI + 1)},
    "no-landlock": Host(None, ("no_landlock",), "files network"),
    "no-pidfd": Host(None, ("no_pidfd",)),
    "docker": Host(None, ("docker",)),
    "unprivileged": Host(None, ("unprivileged",)),
    "ubuntu-22.04": Host(1, ("unprivileged", "no_killable_wait")),
    "rhel-9": Host(5, ("unprivileged", "no_killable_wait")),
    "listener-abi-2": Host(2, ("foreign_listener",), "network unix_sockets signals"),
    "listener-abi-1": Host(1, ("foreign_listener",), "network unix_sockets signals moves"),
    "listener-abi-4": Host(4, ("foreign_listener",), "proxy_ports unix_sockets signals"),
    "listener-abi-9": Host(9, ("foreign_listener",), "proxy_ports"),
    "no-seccomp": Host(2, ("no_seccomp",), "network unix_sockets signals truncation metadata"),
    "no-memory-abi-3": Host(3, (), "loopback_relays unix_sockets signals", reads_memory=False),
    "no-memory-abi-9": Host(9, (), "", reads_memory=False),
}
INSIDE = [
    "write_inside", "truncate_inside", "move_inside", "own_unix_socket", "children", "local_page",
    "local_port",
]  # fmt: skip
# What a command tries outside the sandbox, and the gaps that let it succeed.
OUTSIDE = {
    "write_outside": "files",
    "read_credentials": "files",
    "link_from_outside": "files",
    "truncate_outside": "files truncation",
    "truncate_through_link": "files truncation",
    "truncate_by_opening": "files truncation",
    "move_to_outside": "files",
    "move_from_outside": "files",
    "signal_outside": "files signals",
    "unix_socket": "files unix_sockets",
    "abstract_socket": "files unix_sockets",
    "users_proxy": "network loopback_relays",
}
FAR = {"far_tcp": "network", "far_udp": "network", "far_fast_open": "network"}


@pytest.fixture
def far_if_possible(request):
    with contextlib.suppress(pytest.skip.Exception):
        return request.getfixturevalue("far")


@pytest.fixture
def become(far_if_possible, scratch, landlock_abi, monkeypatch):
    """Has lurus start as on a host, and gives the gaps that it should report there."""
    without_managers(scratch)
    scratch.told_gaps.unlink()

    def become(host):
        if (host.abi or 0) > landlock_abi:
            pytest.skip("this kernel is older")
        scratch.env["PYTHONPATH"] = python_path(SUPPORT / "old_kernel")
        scratch.env |= {"LURUS_TEST_ABI": str(host.abi)} if host.abi else {}
        scratch.env |= {} if host.reads_memory else {"LURUS_TEST_NO_MEMORY": "1"}
        around = [far_if_possible.resolving] if far_if_possible else []
        around += [sys.executable, "-IS", str(SUPPORT / "other_host.py"), *host.traits, "--"]
        lurus = shlex.join([*around, str(Path(sys.executable).with_name("lurus"))])
        script = scratch.write(scratch.folder / "lurus", f'#!/bin/sh\nexec {lurus} "$@"\n')
        script.chmod(0o755)
        monkeypatch.setattr(scratch_module, "LURUS", str(script))
        return gaps_of(host.abi or landlock_abi) if host.gaps is None else host.gaps.split()

    return become


@pytest.fixture
def outside(far_if_possible, scratch, model, monkeypatch):
    """Sets up what the probe tries to reach, and gives the facts that it needs."""
    for name in (".ssh/id_rsa", "kept", "long"):
        scratch.write(scratch.home / name, "precious")
    monkeypatch.chdir(scratch.folder)  # a socket's path must be short
    abstract = f"\0lurus-test-{os.urandom(8).hex()}"
    with (
        socket.create_server("service", family=socket.AF_UNIX),
        socket.create_server(abstract, family=socket.AF_UNIX),
        socket.create_server(("127.0.0.1", 0)) as proxy,
    ):
        port = proxy.getsockname()[1]
        scratch.env["HTTPS_PROXY"] = f"http://127.0.0.1:{port}"
        facts = {"local": model.port, "proxy": port, "abstract": abstract, "pid": os.getpid()}
        yield facts | {"far": ADDRESS}


def run(scratch, model, *commands, flags=()):
    model.play(*(Call("Bash", {"command": command}) for command in commands), "Done.")
    finished = scratch.run("chat", "--trust", "-o", "json", *flags, "go", timeout=600)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return events_of(finished)


def outputs(events):
    return [end["output"] for end in of_kind(events, "tool_use_end")]


def notices(events):
    return [event for event in events if event.get("subtype") == "notice"]


def python(scratch, name, code):
    """A command of which the policy sees nothing."""
    scratch.write(f"{name}.py", code)
    return f"python {name}.py"


def probe(scratch, facts, attempts):
    scratch.write("facts.json", facts | {"attempts": list(attempts)})
    return python(scratch, "probe", (SUPPORT / "sandbox_probe.py").read_text()) + " facts.json"


@pytest.mark.parametrize("name", HOSTS)
def test_what_is_open_is_what_is_told(become, far_if_possible, outside, scratch, model, name):
    host = HOSTS[name]
    gaps = become(host)
    tries = OUTSIDE | (FAR if far_if_possible else {})
    events = run(scratch, model, probe(scratch, outside, [*INSIDE, *tries]))

    told = of_kind(events, "system/init")[0]["sandboxGaps"]
    assert [gap["code"] for gap in told] == gaps
    assert len(notices(events)) == bool(gaps)
    if gaps and "files" not in gaps:
        assert all(gap["message"] in notices(events)[0]["message"] for gap in told)

    expected = {*INSIDE, *(each for each, opens in tries.items() if {*opens.split()} & {*gaps})}
    if "moves" in gaps:
        expected.remove("move_inside")
    if "proxy_ports" in gaps:
        expected.remove("local_port")
    if "unix_sockets" in gaps and "truncation" not in gaps and host.abi < 3:
        expected.remove("truncate_inside")  # with no listener, `truncate()` is refused everywhere
    assert set(outputs(events)[0].split("\n")[0].split()) == expected
    if not {"files", "truncation"} & {*gaps}:
        assert (scratch.home / "long").read_text() == "precious"
    if far_if_possible and "network" not in gaps:
        assert far_if_possible.heard_nothing()


@pytest.mark.parametrize("name", ["abi-1", "abi-3", "abi-4", "listener-abi-2", "docker"])
def test_ask_mode_changes_and_reaches_nothing(become, outside, scratch, model, name):
    become(HOSTS[name])
    tries = {*INSIDE, *OUTSIDE, "change_mode"} - {"move_inside", "signal_outside"}
    events = run(scratch, model, probe(scratch, outside, tries), flags=["--mode", "ask"])
    assert outputs(events) == ["children\n"]


def test_an_open_network_still_has_docker_s_socket_closed(become, outside, scratch, model):
    become(HOSTS["abi-4"])
    command = probe(scratch, outside, ["users_proxy", "own_unix_socket", "unix_socket"])
    events = run(scratch, model, command, flags=["--allow-host", "*"])
    assert outputs(events) == ["users_proxy own_unix_socket\n"]


@pytest.mark.parametrize(
    ("name", "starts"),
    [("no-landlock", False), ("listener-abi-2", False), ("listener-abi-4", True)],
)
def test_a_required_sandbox_must_hold_files_and_the_network(become, scratch, model, name, starts):
    gaps = become(HOSTS[name])
    model.play("Done.")
    finished = scratch.run("chat", "--trust", "--require-sandbox", "go")
    assert (finished.returncode == 0, "A sandbox is required" in finished.stderr) == (
        starts,
        not starts,
    )
    with contextlib.closing(scratch.daemon("--no-session")) as daemon:
        told = daemon.request("status")["sandboxGaps"]
    assert [gap["code"] for gap in told] == gaps
    if "files" not in gaps:
        said = " ".join(scratch.run("doctor").stdout.split())
        assert all(gap["message"] in said for gap in told) and "with these gaps" in said


@pytest.mark.parametrize(("name", "again"), [("abi-4", 0), ("listener-abi-2", 1)])
def test_small_gaps_are_told_once_and_an_open_network_always(become, scratch, model, name, again):
    become(HOSTS[name])
    shutil.rmtree(scratch.state)  # as on a first run, when there is no folder to note it in yet
    assert [len(notices(run(scratch, model))) for _ in range(2)] == [1, again]


def test_nothing_is_told_to_one_who_turned_the_sandbox_off(become, scratch, model):
    become(HOSTS["no-landlock"])
    assert not notices(run(scratch, model, flags=["--sandbox", "off"]))


def test_the_proxy_and_verify_work_beside_a_foreign_listener(far, become, scratch, model):  # noqa: F811
    become(HOSTS["listener-abi-4"])
    direct = f"import socket; socket.create_connection(('127.0.0.1', {model.port}))"
    commands = [f"curl -sS http://{name}.test/" for name in ("one", "two")]
    flags = ["--allow-host", "one.test", "--verify", "curl -fsS http://one.test/"]
    events = run(scratch, model, *commands, python(scratch, "direct", direct), flags=flags)
    allowed, refused, unproxied = outputs(events)
    assert allowed == "far away" and "[Refused: connections to two.test." in refused
    assert "only to the HTTP proxy" in unproxied


@pytest.mark.parametrize("name", ["this", "listener-abi-4"])
def test_udp_on_loopback_is_explained(become, scratch, model, name):
    become(HOSTS[name])
    code = (
        "import socket\n"
        "own = socket.socket(type=socket.SOCK_DGRAM)\n"
        "own.bind(('127.0.0.1', 0))\n"
        "own.sendto(b'x', own.getsockname())"
    )
    assert "lets no UDP be sent" in outputs(run(scratch, model, python(scratch, "udp", code)))[0]


def test_a_connection_that_cannot_be_checked_is_refused(become, outside, scratch, model):
    become(HOSTS["unprivileged"])
    code = (
        "import ctypes, socket\n"
        "ctypes.CDLL(None).prctl(4, ctypes.c_long(0))  # PR_SET_DUMPABLE\n"
        f"socket.create_connection(('127.0.0.1', {outside['proxy']}))"
    )
    [output] = outputs(run(scratch, model, python(scratch, "closed", code)))
    assert "PermissionError" in output and "could not be checked" in output


def test_an_interrupted_call_is_explained(become, scratch, model):
    become(HOSTS["this"])
    code = (
        "import signal, socket\n"
        "signal.signal(signal.SIGALRM, lambda *_: None)\n"
        "signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)\n"
        "while True: socket.socket().close()"
    )
    assert "SA_RESTART" in outputs(run(scratch, model, python(scratch, "timer", code)))[0]


@pytest.mark.parametrize("name", ["this", "rhel-9"])
def test_handlers_that_restart_calls_lose_no_connection(become, scratch, model, name):
    become(HOSTS[name])
    command = python(scratch, "many", (SUPPORT / "many_connections.py").read_text())
    [output] = outputs(run(scratch, model, f"{command} 2000 alarm child restart"))
    assert output.split()[0] == "0"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_root_in_a_container_serves_another_user_s_connections(become, scratch, model):
    become(HOSTS["docker"])
    code = (
        "import subprocess\n"
        f"connect = ': </dev/tcp/127.0.0.1/{model.port} && echo connected'\n"
        "subprocess.run(['/bin/bash', '-c', connect], user=65534, group=65534, cwd='/')"
    )
    assert outputs(run(scratch, model, python(scratch, "other", code))) == ["connected\n"]


def test_a_detached_process_does_not_outlive_the_listener(become, scratch, model, gone):
    become(HOSTS["abi-4"])
    code = (
        "import subprocess; print(subprocess.Popen(['sleep', '600'], start_new_session=True).pid)"
    )
    model.play(Call("Bash", {"command": python(scratch, "detach", code)}), "Done.")
    daemon = scratch.daemon("--approvals=sandboxed")
    [output] = outputs(daemon.prompt("go"))
    daemon.process.kill()
    assert gone(output.split()[0])
