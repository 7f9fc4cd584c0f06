"""Kept sessions on another host: a real sshd on loopback, behind a link that can fail."""

import contextlib
import getpass
import os
import select
import shlex
import shutil
import socket
import subprocess
import threading

import pytest

from support.daemon import Daemon, said
from support.keepers import wait_until
from support.model_server import Call, Reply
from support.scratch import LURUS

WRITE = Call("Write", {"file_path": "a.txt", "content": "a\n"})


class Link:
    """One TCP connection to an sshd of its own, through a relay that can freeze."""

    def __init__(self, sshd):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._server_end, theirs = socket.socketpair()
        with theirs:
            self.sshd = subprocess.Popen(sshd, stdin=theirs, stdout=theirs, env={})
        self._stop, self._stopped = socket.socketpair()
        self._open = [self._listener, self._server_end, self._stop, self._stopped]
        self._relay = threading.Thread(target=self._forward)
        self._relay.start()

    def _forward(self):
        if self._stopped in select.select([self._listener, self._stopped], [], [])[0]:
            return
        self._open.append(client := self._listener.accept()[0])
        peers = {client: self._server_end, self._server_end: client}
        with contextlib.suppress(ConnectionError):
            while self._stopped not in (ready := select.select([*peers, self._stopped], [], [])[0]):
                if not (data := ready[0].recv(65536)):
                    break
                peers[ready[0]].sendall(data)
            else:
                return
        for end in peers:
            end.close()

    def freeze(self):
        """Pass nothing on, and tell neither side."""
        self._stop.close()
        self._relay.join()

    def drop(self):
        self.freeze()
        for each in self._open:
            each.close()
        self.sshd.wait(30)


class Host:
    """The scratch user's machine, as ssh reaches it."""

    def __init__(self, scratch, cleanup):
        self._scratch, self._cleanup, self._keys = scratch, cleanup, scratch.folder / "keys"
        self._keys.mkdir()
        for name in ("host", "id"):
            keygen = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self._keys / name]
            subprocess.run(keygen, check=True, env=scratch.env)

    def ssh(self, *arguments):
        """A new link, and the command that runs `lurus ARGUMENTS` over it."""
        scratch, keys = self._scratch, self._keys
        server = [f"AuthorizedKeysFile={keys}/id.pub", f"SetEnv=HOME={scratch.home}"]
        server += ["StrictModes=no", "PermitUserRC=no"]
        sshd = [shutil.which("sshd"), "-i", "-e", "-f", "/dev/null", "-h", keys / "host"]
        link = Link([*sshd, *(f"-o{each}" for each in server)])
        self._cleanup.callback(link.drop)
        client = ["UserKnownHostsFile=/dev/null", "StrictHostKeyChecking=no", "BatchMode=yes"]
        ssh = ["ssh", "-F", "/dev/null", "-i", keys / "id", "-p", str(link.port)]
        ssh += [*(f"-o{each}" for each in client), f"{getpass.getuser()}@127.0.0.1"]
        lurus = ["env", "-i", *map("=".join, scratch.env.items()), LURUS, *arguments]
        return link, [*ssh, f"cd {shlex.quote(str(scratch.project))} && {shlex.join(lurus)}"]

    def pipe(self, *flags):
        link, command = self.ssh("chat", "--pipe", *flags)
        folder, env = self._scratch.folder, self._scratch.env
        client = Daemon(command, cwd=folder, env=env, stderr_path=folder / f"ssh-{link.port}.log")
        self._cleanup.callback(client.close)
        return link, client

    def run(self, *arguments):
        quiet = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(self.ssh(*arguments)[1], env=self._scratch.env, timeout=30, **quiet)


@pytest.fixture
def host(scratch):
    if not (shutil.which("sshd") and shutil.which("ssh")):
        pytest.skip("needs sshd and ssh")
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)  # where root's sshd confines itself
    with contextlib.ExitStack() as cleanup:
        yield Host(scratch, cleanup)


def test_a_prompt_outlives_a_killed_ssh_and_a_dead_link(host, model, scratch):
    hold = threading.Event()
    model.play(Reply("Writing.", calls=[WRITE], hold=hold), "Done.")
    _, first = host.pipe("--trust", "--keep-alive")
    first.send("prompt", text="go")
    id_ = first.next("assistant/text")["sessionId"]
    first.kill()

    link, second = host.pipe("--resume", id_)
    assert second.next("assistant/text")["text"] == "Writing."
    link.freeze()
    hold.set()
    wait_until(lambda: "waiting" in scratch.run("sessions").stdout)

    _, third = host.pipe("--resume", id_)  # while the host still believes in the second
    asked = third.next("approval_request")
    link.drop()
    assert second.wait() == 255
    third.answer(asked, "allow_once")
    assert (third.next("done")["status"], said(third.events)) == ("success", "Writing.Done.")
    assert ((scratch.project / "a.txt").read_text(), len(model.requests)) == ("a\n", 2)
    assert third.finish() == 0


def test_detach_lets_ssh_return_while_the_prompt_runs(host, model):
    hold = threading.Event()
    model.play(Reply("Done.", hold=hold))
    started = host.run("chat", "--trust", "--detach", "go")
    assert started.returncode == 0, started.stderr
    hold.set()
    waited = host.run("sessions", "wait", started.stdout.strip())
    assert (waited.returncode, waited.stdout) == (0, "Done.\n")
